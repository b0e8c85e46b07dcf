// Package jwks verifies the tokens of SASL OAUTHBEARER: JSON Web Tokens, signed by a key
// that their issuer publishes in a JSON Web Key Set. It runs off the loop, and is the real
// form of core's access.TokenVerifier.
//
// golang-jwt checks signatures and claims, and jwkset reads keys. When to fetch is decided
// here, since a broker needs more than their client gives: a bound on an answer's size, old
// keys kept through an answer that is no key set, and logins that share one fetch.
//
// No error or log line from here quotes any part of a token.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package jwks
