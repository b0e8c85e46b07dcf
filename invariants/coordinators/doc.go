// Package coordinators checks the group and transaction coordinators against their own logs.
//
// A coordinator's state is a function of one partition of __consumer_offsets or
// __transaction_state. This package decodes the committed records of those itself, and keeps
// every state that they have given each group and each transactional id. It also sees each
// request as it reaches a node, and each answer as it leaves. From the two it checks three things:
//
//   - Every answer follows, by Kafka's protocol, from a state that the node had committed
//     while the request was with it. So an answer that reports a change is as durable as a
//     write with acks=all, and an error code is the one that the state calls for.
//   - Every record has a cause: a request that the state before it had to accept, or a
//     timeout that was due. So nothing is removed early, and no partition leaves a member
//     that has neither revoked it nor been fenced.
//   - Every timeout that is due has had its effect, once the coordinator is known to have
//     committed all that it had decided.
//
// It sends nothing, so it judges all clients alike, under any fault. Where it cannot know
// which of several states a request met, it accepts an answer that fits any of them.
// It stops at a reported loss of records, after which a coordinator's log can go back.
//
//	checker.go, call.go, shard.go   the inputs: turns, requests and answers, committed batches
//	records.go                      the stored formats
//	group.go, grouplog.go           a group's states, and the rules for all its records
//	classic*.go, consumer*.go       the two rebalance protocols: their records and their answers
//	timeouts.go                     sessions and rebalance timeouts, neither early nor late
//	offsets.go, describe.go         committed offsets; descriptions, listings and deletions
//	target.go                       the server-side assignors
//	transaction*.go, producers.go   transactional ids, markers and producer ids
//
// Like every package outside quipu/node, it is there to be read, not imported.
package coordinators
