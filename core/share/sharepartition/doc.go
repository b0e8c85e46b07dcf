// Package sharepartition runs one share group's part in one partition, on that partition's leader.
// It is Kafka's SharePartition. Package inflight decides; this one gives it the log, the
// coordinator and the time.
//
//	store.go    loads the state from the group's coordinator, and writes each change back
//	scan.go     reads ahead in the log, in jobs, for keys, due times and what must not be delivered
//	deliver.go  acquires records, and finds the sections of files that hold them
//	letters.go  writes dead letters
//
// Each event only notes what has happened. [Partition.advance] then starts whatever is due, once
// for all the events of a turn of the loop, so that the acknowledgements of many members share a write.
//
// An acquisition is not stored, so a deposed leader could hand out a record that its successor has
// seen accepted. To prevent that, a fetch takes a [Ticket] as it arrives, and gets records only after the coordinator
// has answered a request that was sent later. The write of the fetch's own acknowledgements is such a
// request, so a busy member pays nothing for this.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sharepartition
