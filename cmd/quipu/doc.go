// Quipu is a replicated streaming log that speaks Apache Kafka's wire protocol.
// This one program is the broker, its client commands and its simulator.
package main
