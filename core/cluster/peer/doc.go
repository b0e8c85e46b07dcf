// Package peer carries typed messages between nodes, on the peer port.
//
// A [Link] is a lasting connection to another node on one [Channel]. It
// dials, sends a [Hello], pings, and dials again whenever the connection is lost. Each
// channel has connections of its own, so that a Raft heartbeat never waits
// behind a megabyte of records.
//
// Between an Up and the next Down, messages arrive in order and none is
// skipped. At a Down, any number of the last ones may be lost, or may yet
// arrive. Users keep their state for one connection, and start over at each Up.
// Package rpc builds requests and responses on that.
//
// A link is to a node, not to an address. If another node answers, as when machines
// have swapped addresses, it hangs up and resolves the name again. On some channels
// a link that cannot get through goes by way of a third node (relay.go).
//
// A frame is a length, a two-byte kind, a value in [quipu/core/base/codec], and for a
// [Carrier] some raw bytes. The value is CBOR, except in a replica's fetches and
// replies. Those go with every record, and are packed rows ([codec.Packed]). A
// frame of an unknown kind is skipped, which lets a later release add kinds.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package peer
