// Package sharemember is a member of a share group (KIP-932) for a caller that processes records side by side, each
// for as long as it takes.
//
// franz-go's share consumer cannot serve such a caller. Each poll accepts whatever the last one gave, so nothing new can
// be taken while one record is still running, and the records that it fetches ahead hold locks that nobody can renew.
// A [Member] sends the protocol's requests itself, through a kgo.Client. It acquires only as many records as the caller has
// room for, renews their locks, accepts nothing unless told to, and ends a record's context when its lock is lost.
//
// One goroutine, the loop in member.go, owns all state. It decides which share session may ask for how many records.
// session.go builds a session's requests, of which one is in flight at a time, and reads their responses. group.go
// creates the group, sends heartbeats and follows the partitions' leaders.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sharemember
