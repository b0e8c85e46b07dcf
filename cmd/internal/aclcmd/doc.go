// Package aclcmd is `quipu acl`: allow, deny, list and remove.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package aclcmd
