// Package aging takes a cluster to where only long use would: days of age, the ends of its
// counters, many partitions, and a data folder that the first release wrote.
//
// A plan may ask for each. They follow the faults and the checks of the clients' histories, so
// they inherit whatever those left behind, and the checkers of replicas go on watching. One
// client does all the work, in a cluster that is sound but for the restarts that it orders
// itself. So it knows exactly what every answer must be.
//
// # Days that cost little
//
// Time passes between visits, at which the client looks at all that it has left to expire.
// Visits fall just before and just after each deadline.
//
//   - A lone node runs throughout. It is restarted with long intervals between its ticks,
//     heartbeats and periodic checks, and each of its timers fires when it is due.
//   - Nodes ping each other every second whatever their settings, which would take millions
//     of events a day. So several nodes are paused together between visits, like suspended
//     machines, and the timers that came due fire as they resume.
//
// A restart or an election can put off a periodic check. So what is overdue is not a
// violation until it has also outlasted a whole interval in which every node runs.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package aging
