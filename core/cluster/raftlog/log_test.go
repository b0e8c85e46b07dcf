package raftlog

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/disk/simdisk"
)

func TestAWriteThatBreaksAnInvariantStopsTheNode(t *testing.T) {
	hardState := func(term, vote, commit uint64) *pb.Message {
		return &pb.Message{Term: &term, Vote: &vote, Commit: &commit}
	}
	for want, write := range map[string]*pb.Message{
		"term falls from 2 to 1":      hardState(1, 7, 0),
		"vote in Raft term 2 changes": hardState(2, 8, 0),
		"commit index 1 is above":     hardState(2, 7, 1),
	} {
		t.Run(want, func(t *testing.T) {
			l, err := replay(simdisk.New(rand.New(rand.NewPCG(1, 1))).Mount(nil), files, []*pb.Message{hardState(2, 7, 0)})
			if err != nil {
				t.Fatal(err)
			}
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the panic is %q", got)
				}
			}()
			l.Write(write, func() { t.Error("the write was completed") })
		})
	}
}
