//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// ownNetworkVariable tells the test that it is the copy which runs in a network namespace of its own.
const ownNetworkVariable = "TEST_OWN_NETWORK"

// The cluster has a network namespace, joined to one for inside clients and one for outside clients. Neither of
// those has a route to the other's addresses or to the cluster's loopback, so one wrong name stops kcat.
func TestKcatReachesOneClusterFromInsideAndOutside(t *testing.T) {
	if os.Getenv(ownNetworkVariable) == "" {
		runInOwnNetwork(t)
		return
	}
	configureNetwork(t, "ip", "link", "set", "lo", "up")
	const insideHost, outsideHost = "10.1.0.1", "10.2.0.1"
	enterInside, enterOutside := joinNamespace(t, "inside", insideHost, "10.1.0.2"), joinNamespace(t, "outside", outsideHost, "10.2.0.2")

	authority := harness.NewAuthority(t, "authority")
	cluster := harness.New(t, 3, "listener.security.protocol.map=LOCAL:PLAINTEXT,INSIDE:PLAINTEXT,OUTSIDE:SASL_SSL", "super.users=User:ANONYMOUS",
		"listener.name.outside.ssl.keystore.location="+authority.Issue("node"), "listener.name.outside.sasl.enabled.mechanisms=SCRAM-SHA-512",
		"first.admin.password.file="+harness.File(t, harness.AdminPassword), "offsets.topic.num.partitions=4")
	listeners := func(id int32, local string) []string {
		return []string{
			"--allow-anonymous", "--set", fmt.Sprintf("listeners=LOCAL://%s,INSIDE://:%d,OUTSIDE://:%d", local, 9100+id, 9200+id),
			"--set", fmt.Sprintf("advertised.listeners=INSIDE://%s:%d,OUTSIDE://%s:%d", insideHost, 9100+id, outsideHost, 9200+id),
		}
	}
	common := slices.Clone(cluster.Node(1).Flags[slices.Index(cluster.Node(1).Flags, "--voters"):])
	for _, node := range cluster.Nodes {
		node.Flags = append(node.Flags[2:], listeners(node.ID, node.Address)...) // in place of --listen
	}
	cluster.StartAll()
	learner := harness.Run(t, "", harness.Command(t, slices.Concat(
		[]string{"serve", "--data", t.TempDir(), "--id", "4", "--peer-listen", ":9304", "--peer-advertise", "127.0.0.1:9304"}, common, listeners(4, "127.0.0.1:9004"))...))
	learner.AwaitOutput("is serving")
	cluster.AwaitNodes(4, "the learner", func(n harness.Listed) bool { return n.State == "up" })
	cluster.Quipu("", "topic", "create", "orders", "--partitions", "4").OK()

	inside := append(enterInside, "kcat", "-b", insideHost+":9101")
	outside := append(enterOutside, "kcat", "-b", outsideHost+":9201", "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location="+authority.File,
		"-X", "ssl.endpoint.identification.algorithm=none", // the certificate is for loopback
		"-X", "sasl.mechanism=SCRAM-SHA-512", "-X", "sasl.username="+harness.Admin, "-X", "sasl.password="+harness.AdminPassword)
	run := func(kcat []string, input, args string) string {
		return harness.Run(t, input, exec.Command(kcat[0], slices.Concat(kcat[1:], strings.Fields(args))...)).OK()
	}
	for partition := range 4 {
		run(inside, scenario.Numbers(200*partition, 200*partition+100), fmt.Sprint("-P -t orders -p ", partition))
		run(outside, scenario.Numbers(200*partition+100, 200*partition+200), fmt.Sprint("-P -t orders -p ", partition))
	}
	for host, kcat := range map[string][]string{insideHost: inside, outsideHost: outside} {
		if listed := run(kcat, "", "-L"); strings.Count(listed, " at ") != 4 || strings.Count(listed, " at "+host+":") != 4 {
			t.Errorf("a client of %s is told:\n%s", host, listed)
		}
		read := strings.Fields(run(kcat, "", "-G "+host+" -X auto.offset.reset=earliest -c 800 orders"))
		slices.SortFunc(read, func(a, b string) int { return strings.Compare(fmt.Sprintf("%3s", a), fmt.Sprintf("%3s", b)) })
		scenario.SameText(t, scenario.Numbers(0, 800), strings.Join(read, "\n")+"\n")
	}
}

// runInOwnNetwork runs the test again, as root of a user namespace that has a network of its own.
func runInOwnNetwork(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(harness.Command(t).Env, ownNetworkVariable+"=1", "TEST_BINARY="+harness.Binary(t), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	again.Stdout, again.Stderr = &output, &output
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := again.Start(); err != nil {
		t.Skipf("this system gives a user no network namespace: %v", err)
	}
	switch err := again.Wait(); {
	case err != nil:
		t.Fatalf("%v\n%s", err, &output)
	case strings.Contains(output.String(), "--- SKIP"):
		t.Skip(output.String())
	}
}

func configureNetwork(t *testing.T, command ...string) {
	if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Skipf("this system cannot make and join network namespaces: %s: %v: %s", command, err, output)
	}
}

// joinNamespace makes a network namespace whose only link leads to this one. It gives the words that run a command there.
func joinNamespace(t *testing.T, link, ours, theirs string) (enter []string) {
	configureNetwork(t, "unshare", "--net", "true")
	holder := harness.Run(t, "", exec.Command("unshare", "--net", "sh", "-c", "echo made; exec sleep 3600"))
	holder.AwaitOutput("made")
	pid := strconv.Itoa(holder.Pid())
	enter = []string{"nsenter", "--net", "--target", pid}
	configureNetwork(t, "ip", "link", "add", link, "type", "veth", "peer", "name", "cluster", "netns", pid)
	configureNetwork(t, "ip", "address", "add", ours+"/24", "dev", link)
	configureNetwork(t, "ip", "link", "set", link, "up")
	configureNetwork(t, append(enter, "ip", "address", "add", theirs+"/24", "dev", "cluster")...)
	configureNetwork(t, append(enter, "ip", "link", "set", "cluster", "up")...)
	return enter
}
