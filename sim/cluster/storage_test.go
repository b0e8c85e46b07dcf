package cluster_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/sim/cluster"
)

func TestOnlyALogsFirstSegmentsCanBeHalfDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		files []string
		want  []ids.Offset
	}{
		"an empty log keeps its offset": {[]string{"5.snapshot"}, []ids.Offset{5}},
		"the first is being deleted":    {[]string{"5.snapshot", "7.log", "7.snapshot"}, []ids.Offset{7}},
		"the first is empty":            {[]string{"5.log", "5.snapshot", "7.log"}, []ids.Offset{5, 7}},
		"a later one is missing":        {[]string{"3.log", "5.snapshot", "7.log"}, []ids.Offset{3, 5, 7}},
	} {
		t.Run(name, func(t *testing.T) {
			var partition ids.Partition
			disk := simdisk.New(rand.New(rand.NewPCG(1, 0)))
			fs, folder := disk.Mount(nil), fmt.Sprint("logs/knots-0-", partition.Topic)
			err := errors.Join(fs.MakeFolder("logs"), fs.MakeFolder(folder))
			for _, file := range c.files {
				_, failure := fs.Create(fmt.Sprintf("%s/%019d%s", folder, 0, file))
				err = errors.Join(err, failure)
			}
			if err != nil {
				t.Fatal(err)
			}
			var bases []ids.Offset
			for _, segment := range cluster.NewStorage(disk).Segments(partition) {
				bases = append(bases, segment.BaseOffset)
			}
			if diff := cmp.Diff(c.want, bases); diff != "" {
				t.Error(diff)
			}
		})
	}
}
