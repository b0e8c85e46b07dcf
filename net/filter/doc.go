// Package filter decides which records a search finds. The console and `quipu consume` both ask it, so they agree.
//
// Both show bytes that cannot be printed as escapes, such as \x00. What they show can be searched for: a key
// or a text with escapes in it stands for itself, and also for the bytes that they spell.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package filter
