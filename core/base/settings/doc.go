// Package settings holds the tables of everything that can be set: on a topic,
// on a node and on a consumer group. Checking, describing, resolving and
// docs/settings.md all follow from those tables.
//
// Names, types and defaults are Kafka's wherever Kafka has the setting, since
// tools send them unasked. That brings in settings for things that Quipu does
// not do. One that only tunes Kafka is taken and has no effect: refusing it would
// fail a copied topic or file for nothing. To take and ignore one that promises
// behaviour would be a lie, so that is taken only at its default, where it asks
// for nothing, or is refused.
//
// The checks run as metadata records are applied. So a value that an earlier
// release refuses needs a feature level: see [Table.Level].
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
