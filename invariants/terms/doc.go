// Package terms says what a cluster has promised: the value of each setting, from the
// plan of a run, the changes that its clients have asked for, and the documented defaults.
//
// It never asks a broker. A checker that took min.insync.replicas from the broker's
// metadata would agree with a broker that had got it wrong.
//
// A change whose answer was lost may take effect at any later time, and nodes learn of one
// at different times. So a topic's setting has a list of values, all that it may have had
// so far, and a checker holds the cluster to the weakest promise among them.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package terms
