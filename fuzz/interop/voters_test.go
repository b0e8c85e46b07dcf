//go:build interop

package interop

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

func TestKafkasQuorumToolAddsAndRemovesAVoter(t *testing.T) {
	tools := newToolbox(t)
	tools.cluster.Grow()
	described, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}).RequestWith(harness.Context(t), tools.cluster.Client())
	if err != nil {
		t.Fatal(err)
	}
	directory := base64.RawURLEncoding.EncodeToString(described.Topics[0].Partitions[0].Observers[0].ReplicaDirectoryID[:])
	// The tool reads the node from a controller's own files.
	folder := t.TempDir()
	for name, text := range map[string]string{
		"meta.properties":       "version=1\ncluster.id=any\nnode.id=4\ndirectory.id=" + directory,
		"controller.properties": "node.id=4\nprocess.roles=controller\ncontroller.listener.names=PEER\nlisteners=PEER://localhost:9093\nlog.dirs=" + folder,
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	hasRole := func(role string) func(harness.Listed) bool {
		return func(row harness.Listed) bool { return row.Node != 4 || row.Role == role }
	}
	tools.expect(quorumTool, fmt.Sprintf("--command-config %s/controller.properties add-controller", folder), "Added controller 4")
	tools.cluster.AwaitNodes(4, "node 4 to vote", hasRole("voter"))
	tools.expect(quorumTool, "remove-controller --controller-id 4 --controller-directory-id "+directory, "Removed KRaft controller 4")
	tools.cluster.AwaitNodes(4, "node 4 to be a learner", hasRole("learner"))
}
