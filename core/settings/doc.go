// Package settings holds the tables of everything that can be set: on a topic,
// on a node and on a consumer group. Checking, describing, resolving and
// docs/settings.md all follow from those tables.
//
// Names, types and defaults are Kafka's wherever Kafka has the setting, since
// tools send them unasked. That brings in settings for things that Quipu does
// not do. To take one and ignore it would be a lie, so each is either honoured,
// taken only at its default, where it asks for nothing, or refused.
//
// Values travel and are stored as text, the way a person wrote them. The rest of
// core never sees that text: it gets a [Topic], [Node] or [Group], resolved once
// and not changed afterwards. A topic's value is the first that is set among
//
//  1. the topic's own settings,
//  2. the live defaults in the cluster's metadata,
//  3. what the node was started with, and
//  4. the table's default.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package settings
