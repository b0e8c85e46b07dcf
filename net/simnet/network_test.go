package simnet_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/env"
	"quipu/sim/world"
)

type protocol struct{}

func (protocol) Limit(uint16) int                 { return 100 }
func (protocol) Decode(frame []byte) (any, error) { return frame, nil }

func framed(text string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
}

// recorder writes down all that it hears.
type recorder struct {
	conn   env.Conn
	events []string
	last   env.Frame
}

func (e *recorder) Received(f env.Frame) {
	e.events, e.last = append(e.events, string(f.Value().([]byte))), f
}
func (e *recorder) Drained()           { e.events = append(e.events, "drained") }
func (e *recorder) Closed(c env.Cause) { e.events = append(e.events, c.String()) }

// pair is the machine a, connected to the machine b.
type pair struct {
	*world.World
	t              *testing.T
	b              *world.Machine
	env            env.Env
	dialer, server *recorder
}

func connect(t *testing.T) *pair {
	p := &pair{World: world.New(1), t: t, server: &recorder{}}
	t.Cleanup(p.Close)
	p.env, p.b = p.AddMachine("a").Boot(), p.AddMachine("b")
	p.listen(p.b.Boot())
	p.dialer = p.dial()
	p.RunFor(time.Second)
	return p
}

func (p *pair) listen(e env.Env) {
	e.Network.Accept(env.PeerPort, protocol{}, func(c env.Conn) env.Receiver {
		p.server.conn = c
		return p.server
	})
}

func (p *pair) dial() *recorder {
	e := &recorder{}
	e.conn = p.env.Network.Dial(p.b.Address(env.PeerPort), protocol{}, e)
	return e
}

// wantEvents lets a minute pass, and checks what was heard since the last check.
func (p *pair) wantEvents(e *recorder, want ...string) {
	p.t.Helper()
	p.RunFor(time.Minute)
	if diff := cmp.Diff(want, e.events); diff != "" {
		p.t.Fatalf("heard (-want +got):\n%s", diff)
	}
	e.events = nil
}

func TestFramesArriveWholeAndInOrder(t *testing.T) {
	p := connect(t)
	var want []string
	for i := range 90 {
		want = append(want, strings.Repeat("x", 2+i))
		for _, b := range framed(want[i]) {
			p.dialer.conn.Write([]byte{b})
			p.RunFor(50 * time.Microsecond)
		}
	}
	p.wantEvents(p.server, want...)
}

func TestOneWayCutHoldsBackOnlyThatWayUntilHealed(t *testing.T) {
	p := connect(t)
	p.Network().Cut("a", "b")
	p.dialer.conn.Write(framed("there"))
	p.server.conn.Write(framed("back"))
	p.wantEvents(p.dialer, "back")
	p.wantEvents(p.dial(), "timed out")
	p.wantEvents(p.server)
	p.Network().Heal()
	p.RunFor(time.Second)
	if !strings.Contains(strings.Join(p.server.events, " "), "there") {
		t.Errorf("after healing the server heard %q", p.server.events)
	}
}

func TestHoldStopsOneKindOfFrameAndWhatIsBehindIt(t *testing.T) {
	p := connect(t)
	release := p.Network().Hold("a", "b", 'h'<<8, 'i'<<8)
	for _, text := range []string{"before", "held", "behind"} {
		p.dialer.conn.Write(framed(text))
		p.RunFor(time.Second)
	}
	p.dial().conn.Write(framed("beside"))
	p.wantEvents(p.server, "before", "beside")
	release()
	p.wantEvents(p.server, "held", "behind")
}

func TestRequestArrivesAfterItsRetry(t *testing.T) {
	p := connect(t)
	p.Network().Stall("a", "b", 10*time.Second)
	p.dialer.conn.Write(framed("first"))
	p.dialer.conn.Close()
	p.dial().conn.Write(framed("retry"))
	p.wantEvents(p.server, "retry", "first", "reset")
	p.wantEvents(p.dialer)
}

func TestCrashResetsAndRefuses(t *testing.T) {
	p := connect(t)
	p.b.Crash()
	p.wantEvents(p.dialer, "reset")
	p.wantEvents(p.dial(), "refused")
}

func TestPowerCutIsSilentUntilThePowerReturns(t *testing.T) {
	p := connect(t)
	p.b.PowerOff()
	p.dialer.conn.Write(framed("anyone?"))
	p.wantEvents(p.dialer)
	p.wantEvents(p.dial(), "timed out")
	p.b.Boot()
	p.wantEvents(p.dialer, "reset")
}

func TestBreakResetsBothEndsAndALiveHostCanRefuse(t *testing.T) {
	p := connect(t)
	p.Network().ResetConnections("b", "a")
	p.Network().Refuse("b", true)
	p.wantEvents(p.dialer, "reset")
	p.wantEvents(p.server, "reset")
	p.wantEvents(p.dial(), "refused")
}

func TestCallersWaitUntilThePortIsServed(t *testing.T) {
	p := connect(t)
	p.b.Crash()
	e := p.b.Boot()
	early := p.dial()
	early.conn.Write(framed("early"))
	p.wantEvents(early)
	p.listen(e)
	p.wantEvents(p.server, "early")
}

func TestBadFramesCloseTheConnection(t *testing.T) {
	for want, bytes := range map[string][]byte{
		"malformed": framed(strings.Repeat("x", 101))[:6], "timed out": framed("cut off")[:8],
	} {
		p := connect(t)
		p.dialer.conn.Write(bytes)
		p.wantEvents(p.server, want)
		p.wantEvents(p.dialer, "reset")
	}
}

func TestPausedReaderCongestsTheWriter(t *testing.T) {
	p := connect(t)
	p.Network().Window = 10
	p.server.conn.Pause(true)
	p.dialer.conn.Write(framed("more than the window"))
	p.wantEvents(p.server)
	if !p.dialer.conn.Congested() {
		t.Fatal("the writer is not congested")
	}
	p.server.conn.Pause(false)
	p.wantEvents(p.dialer, "drained")
	p.wantEvents(p.server, "more than the window")
}

func TestSectionIsReadAtDeliveryAndThenReleased(t *testing.T) {
	p := connect(t)
	disk := p.AddMachine("c").Disk()
	file, err := disk.Mount(nil).Create("f")
	if err != nil || file.WriteAt(0, framed("old")) != nil {
		t.Fatal("cannot write the file")
	}
	p.Network().Cut("a", "b")
	p.dialer.conn.WriteSection(env.Section{File: file, Length: 7})
	p.wantEvents(p.server)
	if err := file.WriteAt(0, framed("new")); err != nil {
		t.Fatal(err)
	}
	p.Network().Uncut("a", "b")
	p.wantEvents(p.server, "new")
	if disk.OpenFiles() != 0 {
		t.Error("the section's reference was kept")
	}
}

func TestReleasedFrameIsOverwrittenAndCannotBeReleasedAgain(t *testing.T) {
	p := connect(t)
	p.dialer.conn.Write(framed("mine"))
	p.wantEvents(p.server, "mine")
	p.server.last.Release()
	if string(p.server.last.Value().([]byte)) == "mine" || p.b.UnreleasedFrames() != 0 {
		t.Error("the frame outlived its release")
	}
	defer func() {
		if recover() == nil {
			t.Error("the second release did not panic")
		}
	}()
	p.server.last.Release()
}
