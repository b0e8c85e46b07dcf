package auth

import (
	"slices"
	"strings"

	"quipu/core/protocol/auth/dn"
)

// An ACL keeps its principal as it was spelled, so the metadata is the same on every
// release. The spellings of one subject are brought together only as ACLs are read.
//
// A user's name is never parsed, and a principal that names a user is no other spelling
// of anything. Or the user "cn=root" and the certificate CN=root would have each other's rights.

// spelling is a principal of some ACL, as a name for one subject.
type spelling struct {
	principal string
	// ambiguous says that it more likely means another subject: see [dn.Name].
	ambiguous bool
}

// subjectIndex finds the spellings of a subject in one set of ACLs. It is never changed.
type subjectIndex struct {
	acls ACLs
	// parsed has each principal that may be a subject. One that is none has the zero Name.
	parsed    map[string]dn.Name
	spellings map[dn.Key][]spelling
}

// subjectOf gives the zero Name for a principal that is no subject.
func subjectOf(principal string) dn.Name {
	subject, isUser := strings.CutPrefix(principal, UserPrefix)
	if !isUser {
		return dn.Name{}
	}
	name, _ := dn.Parse(subject)
	return name
}

// CheckSubject says why a principal that looks like a certificate's subject is none, if so.
// It is still valid, as a user's name.
func CheckSubject(principal string) (err error) {
	if strings.Contains(principal, "=") {
		_, err = dn.Parse(strings.TrimPrefix(principal, UserPrefix))
	}
	return err
}

// newSubjectIndex parses only the principals that the last index did not have.
func newSubjectIndex(acls ACLs, last map[string]dn.Name) subjectIndex {
	index := subjectIndex{acls: acls, parsed: map[string]dn.Name{}, spellings: map[dn.Key][]spelling{}}
	for i := range acls {
		principal := acls[i].Principal
		if _, seen := index.parsed[principal]; seen || !strings.Contains(principal, "=") {
			continue
		}
		name, known := last[principal]
		if !known {
			name = subjectOf(principal)
		}
		if index.parsed[principal] = name; name.Key != "" {
			index.spellings[name.Key] = append(index.spellings[name.Key], spelling{principal, false})
		}
		if name.Alternative != name.Key {
			index.spellings[name.Alternative] = append(index.spellings[name.Alternative], spelling{principal, true})
		}
	}
	return index
}

// spellings lists the principals in the set that may stand for the subject. The index is
// made on the first call after the set has changed, so a cluster without certificates has none.
func (p *Policy) spellings(all ACLs, subject dn.Key) []spelling {
	if subject == "" {
		return nil
	}
	// A set is never changed in place, so the same memory is the same set.
	if indexed := p.index.acls; len(all) != len(indexed) || len(all) > 0 && &all[0] != &indexed[0] {
		p.index = newSubjectIndex(all, p.index.parsed)
	}
	return p.index.spellings[subject]
}

func (p *Policy) namesUser(principal string) bool {
	return p.HasUser != nil && p.HasUser(strings.TrimPrefix(principal, UserPrefix))
}

// isUnambiguous reports whether a spelling can mean nothing but its subject. Only such a one
// gives rights. A denial holds even where it is ambiguous, since one that is missed lets a client in.
func (p *Policy) isUnambiguous(s spelling) bool { return !s.ambiguous && !p.namesUser(s.principal) }

// isSuper reports whether the subject is a super user by any spelling.
func (p *Policy) isSuper(subject dn.Key) bool {
	return subject != "" && slices.ContainsFunc(p.SuperUsers, func(super string) bool {
		return subjectOf(super).Key == subject && !p.namesUser(super)
	})
}

// Matching lists the ACLs that the filter selects, in order. A principal that is a
// subject selects its other spellings too.
func (p *Policy) Matching(f Filter) (matched ACLs) {
	all, others := p.ACLs(), map[string]bool{}
	if f.Principal != nil && !p.namesUser(*f.Principal) && len(*f.Principal) <= MaxNameBytes {
		for _, s := range p.spellings(all, subjectOf(*f.Principal).Key) {
			others[s.principal] = p.isUnambiguous(s)
		}
	}
	for i := range all {
		if a := &all[i]; f.matchesIgnoringPrincipal(a) && (f.Principal == nil || *f.Principal == a.Principal || others[a.Principal]) {
			matched = append(matched, *a)
		}
	}
	return matched
}
