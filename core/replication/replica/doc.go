// Package replica keeps a partition's promise: a record that was acknowledged
// with acks=all is on every replica that could ever be elected.
//
// The controller names one replica the [Leader], for one leader epoch, and lists
// the in-sync replicas, the ISR. From there:
//
//  1. The leader appends a batch to its log, stamped with its epoch (append.go).
//  2. Each follower fetches what comes after its own last batch (follower.go).
//     That fetch also tells the leader how much the follower has synced (followerfetch.go).
//  3. The high watermark advances to the least of that in the ISR (highwatermark.go).
//     Records below it are committed: producers are answered, and consumers may read.
//  4. A follower that lags would hold everyone up, so the leader asks the controller
//     to shrink the ISR, and later to expand it again (alterpartition.go).
//  5. After an election, a follower may have a tail that the new leader never got.
//     Its fetch names its last epoch, the leader answers with the diverging epoch,
//     and the follower truncates (follower.go).
//
// The rules of steps 3 to 5 are pure functions, in packages isr and divergence. This
// package gathers their input and acts on their answers. Its state has these owners:
//
//	Manager            a node's replicas, by the metadata             manager.go
//	  Replica          one log's health, and its role                 replica.go
//	    Leader         one leader epoch, and the followers' progress  leader.go
//	      isrProposer    the change of the ISR that is in flight      alterpartition.go
//	      purgatory      delayed produces and deletions               purgatory.go
//	      cleanup        how far replicas have deleted and compacted  cleanup.go
//	      stallDetector  who holds up writes                          stall.go
//	    follower       one leader epoch of copying                    follower.go
//	      followerReader what consumers in its rack read            followerreader.go
//	  fetcher          the link to one leader's node                  fetcher.go
//	  followerLink     the link from one follower's node              followerlink.go
//
// A role lasts for one leader epoch and is then thrown away, so nothing that was
// learned in one epoch can be believed in the next.
//
// Handlers never get a Replica or its log. Those that only read get a [Reader], and
// those that write get a [Leader], which adds appending and deleting to that. A consumer's fetch gets a
// [ConsumerReader], which may be a follower that the leader has named (readreplica.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package replica
