// Package fetch serves the Fetch API, which is where records leave Quipu.
//
// A request is a poll (poll.go). It looks at each of its partitions in turn. If
// that gives too little, it waits until a watermark moves or its time is up, and
// looks again. The reply holds no records, only sections of log files, which the
// network sends straight from the page cache (encode.go).
//
// A consumer of a thousand quiet partitions would name them all in every request,
// and get them all in every reply. With a session (session.go) both name only what
// has changed. Each partition of a session watches its leader, and puts itself on
// a short list when there is news, so a poll costs what has changed and no more.
// A request without a session gets one that lasts for just that request.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package fetch
