package chaos

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
)

// whyNoPowerCuts tries one on a spare disk, and gives nil if this process may stage them.
func whyNoPowerCuts() error {
	d, err := newDisk()
	if err != nil {
		return err
	}
	defer d.close()
	return d.cutPower()
}

// giveDisks moves each node's data folder to a disk of its own, before the first start.
func (c *cluster) giveDisks() {
	c.t.Helper()
	c.disks = map[int32]*disk{}
	for _, node := range c.Nodes {
		d, err := newDisk()
		if err != nil {
			c.t.Fatal(err)
		}
		c.t.Cleanup(d.close)
		c.disks[node.ID], node.Data = d, dataOn(d)
	}
}

func dataOn(d *disk) string { return filepath.Join(d.path(), "data") }

// cutPower ends the victims at one moment, and loses what they had not synced. Unlike
// a process that is killed, a machine without power resets no connection: it falls silent.
func (c *cluster) cutPower(f fault) {
	c.t.Helper()
	for _, victim := range f.victims {
		c.network.cut(way{victim, clients}, way{clients, victim})
		for _, other := range c.Nodes {
			c.network.cut(way{victim, other.ID}, way{other.ID, victim})
		}
		c.Node(victim).Process().Signal(syscall.SIGSTOP)
	}
	for _, victim := range f.victims {
		node, d := c.Node(victim), c.disks[victim]
		node.Kill()
		if f.writeback != 0 {
			if err := writeBackSome(node.Data, rand.New(rand.NewPCG(f.writeback, uint64(victim)))); err != nil {
				c.t.Fatalf("writing back files of node %d: %v", victim, err)
			}
		}
		if err := d.cutPower(); err != nil {
			c.t.Fatalf("cutting the power of node %d: %v", victim, err)
		}
		node.Data, c.down[victim] = dataOn(d), true
	}
}

// writeBackSome syncs about half of the files, as the kernel may at any time. A node that
// relies on the order in which it wrote two files then finds only the later one.
func writeBackSome(folder string, random *rand.Rand) error {
	return filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || random.IntN(2) == 0 {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}
