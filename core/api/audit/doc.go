// Package audit says what goes into the audit log: who logged in, who was denied, and who changed what.
//
// Package access reports logins and denials. Changes are found from the table of APIs: every API
// counts as one that changes something, unless it is known to read or to carry a client's routine
// traffic. So an API that is added is audited without anyone thinking of it. For the same reason
// a request and its response are described by reflection, which leaves out all that may be a secret.
//
// The events go to a [Log]. node/internal/auditlog is the one that writes a file. A node
// without one runs nothing from here.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package audit
