// Package workers checks a group of workers with retries and dead letters, such as
// node/worker runs, after it has processed a whole topic.
//
// The history says how often the handler ran for each input. The final reads say how
// many outputs and dead letters each input has. The [Mode] decides which combinations
// are allowed. A dead letter that is replayed becomes an input like any other.
//
// A [Process] follows one worker from the inside, and says of each run, commit and pause
// whether it was due. A [Progress] is compared with what was done to each dead letter.
package workers
