// Package pattern finds the topics whose names a subscription's regular expression matches
// (KIP-848), off the event loop.
//
// A pattern within the size limit can take seconds to parse, and tens of milliseconds for each
// name. So both are done by jobs: one at a time for the whole node, each with a bounded amount
// of matching, and the smallest pattern first. A costly pattern then delays only its own
// group, and those whose patterns cost even more.
//
// All groups that use a pattern share its matches, and it is tried against each topic once.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package pattern
