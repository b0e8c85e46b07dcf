package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"quipu/cmd/internal/load"
)

// clockTick is the unit of processor time in /proc.
const clockTick = 10 * time.Millisecond

// readStat reads the stat file of a process or a thread. One that has gone uses
// nothing: a node that has died shows as the failure of its round.
func readStat(path string) (name []byte, used load.Usage) {
	stat, _ := os.ReadFile(path)
	end := bytes.LastIndexByte(stat, ')') + 1
	fields := bytes.Fields(stat[end:])
	field := func(number int) (value int64) { // as proc(5) numbers them
		if number-3 < len(fields) {
			value, _ = strconv.ParseInt(string(fields[number-3]), 10, 64)
		}
		return value
	}
	const userTime, kernelTime, residentPages = 14, 15, 24
	return stat[:end], load.Usage{
		Time:     time.Duration(field(userTime)+field(kernelTime)) * clockTick,
		Resident: field(residentPages) * int64(os.Getpagesize()),
	}
}

func (c *cluster) usage() (total load.Usage) {
	for _, node := range c.nodes {
		if node.running() {
			_, used := readStat(fmt.Sprintf("/proc/%d/stat", node.cmd.Process.Pid))
			total.Time += used.Time
			total.Resident += used.Resident / int64(len(c.nodes))
		}
	}
	return total
}

// compilerTime is the processor time that Java's compilers have used.
func (c *cluster) compilerTime() (total time.Duration) {
	for _, node := range c.nodes {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", node.cmd.Process.Pid)) // the pattern is sound
		for _, thread := range threads {
			if name, used := readStat(thread); bytes.Contains(name, []byte("Compiler")) {
				total += used.Time
			}
		}
	}
	return total
}

// countElectionsAndFencings counts, in the logs of Quipu's nodes, the controllers that were
// elected and the nodes that were fenced.
func (c *cluster) countElectionsAndFencings() (count int) {
	for _, node := range c.nodes {
		if text, _ := os.ReadFile(node.log); c.system != kafkaName {
			count += bytes.Count(text, []byte("is now the controller")) + bytes.Count(text, []byte("fencing a node"))
		}
	}
	return count
}
