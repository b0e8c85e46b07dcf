// Package access checks passwords and ACLs, from the history of one client that grants
// permissions, revokes them and tries them at every node, one operation after another.
// A permission is one password of a user, or one ACL. None is granted twice, so its
// [State] only moves forward.
//
// Such a history need not be linearizable, because a node that is cut off decides by the
// metadata that it last applied. What is promised is that each node on its own is
// monotonic. A change binds a node once that node has confirmed it or a later one, or has
// been seen to follow it. From then on the node never goes back, even after a restart.
package access
