// Package rig is for scripted tests of real brokers in a simulated world. Where
// the simulator throws random faults at clients that retry, a test here sends one
// exact request and looks at the exact reply. Each call runs the world until it
// has its answer, so a test is straight-line code and takes milliseconds.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package rig
