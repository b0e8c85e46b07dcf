// Package report draws a simulated run as one web page that needs no network.
//
// There are three steps, and a caller may join at any of them:
//
//  1. A [Recorder] is shown a world as it runs: its trace, its metadata, each node
//     after a turn, the faults and the clients' requests. It only looks, and
//     schedules no event, so the run is the same with it as without.
//  2. What it has seen is a [Timeline], which is plain data and knows nothing of
//     plans or seeds. Only changes are kept: the state at a moment is the last
//     entry at or before it.
//  3. [Timeline.WriteHTML] thins a long timeline to what a screen can show, and
//     puts it in a page as JSON, beside a script that draws it (page/).
//
// The script gives text to the browser only as text nodes, so a name in a plan or a
// line in a log cannot become markup. Porcupine's page, which is not ours, runs in
// a sandboxed frame.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package report
