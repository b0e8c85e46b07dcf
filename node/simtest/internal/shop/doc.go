// Package shop has the tests that docs/testing.md shows: three classic bugs of programs that use
// Kafka's protocol. Each test is mended, and has its bug back when the environment has BUG=1.
package shop
