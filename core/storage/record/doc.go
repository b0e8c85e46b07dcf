// Package record reads, checks and writes Kafka's record batches (magic 2, KIP-98).
//
// A batch is the unit of everything: a producer sends one, the log stores it,
// a follower copies it and a consumer fetches it, all as the same bytes.
//
//	base offset        8  ┐ outside the checksum, so that a leader can
//	length             4  │ place a batch without reading its records
//	leader epoch       4  │
//	magic (2)          1  ┘
//	CRC-32C            4    of all that follows
//	attributes         2    codec, timestamp type, transactional, control, delete horizon
//	last offset delta  4
//	first timestamp    8    or the delete horizon
//	max timestamp      8
//	producer id        8
//	producer epoch     2
//	base sequence      4
//	record count       4
//	records               compressed as a whole, if at all
//
// There are two ways in. [Validate] is for a client's bytes and believes
// nothing: a batch that it lets through is stored as it came, and every consumer
// must be able to read it for as long as it is kept. [Parse] is for bytes that
// a leader has validated before, and only makes sure that they have not changed.
//
// Compaction takes records out of a batch but leaves its range of offsets, from
// which a producer's sequence numbers follow. So a stored batch may hold fewer
// records than offsets, or none.
//
// A batch of a few kilobytes can decompress to hundreds of megabytes. So a broker reads
// compressed records as a stream, through a [Decompressor], and package decompress bounds
// how many of those it has.
//
// Every function here is pure, and safe on any goroutine. Codecs keep their
// tables in pools, on which no result depends.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package record
