// Compare runs the same workloads on Quipu and on a warm Apache Kafka, in turns,
// and writes the table and the chart of docs/performance.md, which also gives the
// method. It is what `make bench` runs, and with --scale, `make scale`. It needs
// Linux, where it reads the brokers' processor time and memory.
package main
