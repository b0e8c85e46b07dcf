// Package principalmap reads Kafka's ssl.principal.mapping.rules, which turn the subject of a
// certificate into a user's name:
//
//	RULE:^CN=(.*?),OU=services.*$/$1/L,DEFAULT
//
// A cluster that moves from Kafka brings ACLs for the names that Kafka gave, so a rule gives
// the same name here. That takes Java's way of replacing, which Go's differs from. A pattern
// that Go cannot read as Java does is refused, and so is a piece of text that is no rule,
// which Kafka would pass over in silence.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package principalmap
