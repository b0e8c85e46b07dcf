// Package disk holds the test that both disks below it must pass: osdisk, on
// real files, and simdisk, in memory with faults. What the simulator shows about
// a broker is true of a real one only as far as the two behave alike.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package disk
