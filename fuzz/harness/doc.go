// Package harness runs Quipu as its users do: the built binary, as real
// processes on loopback ports, with real signals.
//
// The simulator explores far more schedules than these tests ever will. What it
// cannot vouch for is the part that it replaces (sockets, files, signals), and
// what real clients make of the broker's answers. That is what is tested here.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestALeaderIsReplaced(t *testing.T) {
//		cluster := harness.Start(t, 3)
//		cluster.CreateTopic("events", 1)
//		cluster.Leader("events", 0).Kill()
//		cluster.Quipu("hello\n", "produce", "events").OK()
//	}
//
// Every process ends with its test. A test fails if a node exits unasked, or if
// any process reports a panic or a data race; a failed test shows the end of
// each process's output. Helpers that fail the test belong on its goroutine.
//
// Tests have a quick size, and a full one that SOAK=1 selects: see [Size].
// TEST_BINARY names a binary to test in place of one built from this tree.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package harness
