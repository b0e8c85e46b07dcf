// Package deadletter is what quipu/node/worker, `quipu dlq` and the console must agree on: the headers of a dead
// letter, the names of a group's own topics, the settings that keep letters, and the records of their progress.
//
// # Replays
//
// A letter that goes back to its source topic reaches every group there. So a replay
// instead moves it to a replay topic, which only its own group reads. There is one for
// each group and source topic, since the workers of a group may read different topics with
// different handlers. Partition N of it holds the letters from partition N of the source,
// and is read by whichever worker has that one. So a replay never runs beside a record of
// its own partition, and the group's generation fences both alike.
//
// A letter has been taken once the group's offset in the replay topic has passed it.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package deadletter
