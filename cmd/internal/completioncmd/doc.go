// Package completioncmd is `quipu completion`, and the suggestions that its scripts ask for.
//
// No command declares what completes it. That follows from the words in its help:
// TOPIC is completed with the cluster's topics, and DIR with folders.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package completioncmd
