package process

import (
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

// fourth gives the flags of a node that would join the cluster, with some settings changed.
func fourth(t *testing.T, cluster *harness.Cluster, settings ...string) *harness.Process {
	t.Helper()
	port := harness.Ports(t, 2)
	args := slices.Concat([]string{"serve", "--data", t.TempDir()}, cluster.Nodes[0].Flags)
	for flag, value := range map[string]string{"--id": "4", "--listen": harness.Address(port), "--peer-listen": harness.Address(port + 1)} {
		args[slices.Index(args, flag)+1] = value
	}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return harness.Spawn(t, "node 4", harness.Command(t, args...))
}

func brokers(t *testing.T, cluster *harness.Cluster) int {
	t.Helper()
	metadata, err := cluster.Admin().BrokerMetadata(harness.Context(t))
	if err != nil {
		t.Fatal(err)
	}
	return len(metadata.Brokers)
}

const refusedHandshake = "refused a connection in its TLS handshake"

// A lone voter has a peer port too, so one process stands for the cluster.
func loneVoter(t *testing.T, settings ...string) *harness.Cluster {
	cluster, peers := harness.NewSecured(t, 1, settings...), harness.Address(harness.Ports(t, 1))
	cluster.Nodes[0].Flags = append(cluster.Nodes[0].Flags, "--id", "1", "--peer-listen", peers, "--voters", "1@"+peers)
	cluster.StartAll()
	return cluster
}

func TestAnIntruderAtThePeerPortIsRefusedAndANodeWithTheKeysIsNot(t *testing.T) {
	t.Parallel()
	nodes, other := harness.NewAuthority(t, "nodes"), harness.NewAuthority(t, "nodes")
	certified := []string{"peer.secret.file=", "peer.ssl.keystore.location=" + nodes.Issue("node"), "peer.ssl.truststore.location=" + nodes.File}
	for name, c := range map[string]struct{ cluster, intruder []string }{
		"another secret":    {nil, []string{"peer.secret.file=" + harness.File(t, "a-guess-at-the-nodes-secret")}},
		"no secret":         {nil, []string{"peer.secret.file=", "sasl.enabled.mechanisms=", "first.admin.password.file="}},
		"another authority": {certified, []string{"peer.ssl.keystore.location=" + other.Issue("node")}},
		// This one knows which certificate to expect, so it is the cluster that has to refuse.
		"the secret's public half": {nil, []string{"peer.secret.file=" + harness.File(t, "a-guess-at-the-nodes-secret\n"+harness.PeerSecret)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := loneVoter(t, c.cluster...)
			intruder := fourth(t, cluster, c.intruder...)
			cluster.Nodes[0].Process().AwaitOutput(refusedHandshake)
			same(t, "the nodes, with an intruder connecting", 1, brokers(t, cluster))
			intruder.Kill()
			fourth(t, cluster).AwaitOutput("is serving")
			same(t, "the nodes, with one that has the keys", 2, brokers(t, cluster))
		})
	}
}

func TestANodeRefusesSettingsThatWouldOnlySeemToProtectIt(t *testing.T) {
	t.Parallel()
	authority := harness.NewAuthority(t, "shared")
	for complaint, settings := range map[string][]string{
		"anyone who reaches the peer port": {"peer.secret.file="},
		"at least 16 characters":           {"peer.secret.file=" + harness.File(t, "short")},
		"there is no private key":          {"ssl.keystore.location=" + authority.File},
		"also needs ssl.client.auth":       {"ssl.truststore.location=" + authority.File},
		"any client could join the cluster": {
			"ssl.client.auth=requested", "ssl.truststore.location=" + authority.File,
			"peer.secret.file=", "peer.ssl.truststore.location=" + authority.File, "peer.ssl.keystore.location=" + authority.Issue("node"),
		},
	} {
		fourth(t, harness.NewSecured(t, 3), settings...).Fails(1, complaint)
	}
}

func TestACertificateAndThePeersSecretAreChangedWithoutARestart(t *testing.T) {
	t.Parallel()
	cluster := loneVoter(t)
	const newSecret = "what-only-the-nodes-know-now"
	err := errors.Join(os.Rename(cluster.Keys.Authority.Issue("renewed"), cluster.Keys.NodeFile),
		os.WriteFile(cluster.Keys.SecretFile, []byte(newSecret+"\n"+harness.PeerSecret+"\n"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the new certificate", func() error {
		conn, err := tls.Dial("tcp", cluster.Nodes[0].Address, cluster.Keys.Authority.Trusted())
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		if name := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; name != "renewed" {
			return errors.New("the node still shows " + name)
		}
		return nil
	})
	fourth(t, cluster, "peer.secret.file="+harness.File(t, newSecret)).AwaitOutput("is serving")
}

func TestARollingRestartOfASecuredClusterBlamesNoSetting(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 3)
	for _, node := range cluster.Nodes {
		run := node.Process()
		node.Stop()
		cluster.StartAll()
		if said := run.Stderr(); strings.Contains(said, "TLS handshake") {
			t.Errorf("node %d said:\n%s", node.ID, said)
		}
	}
}
