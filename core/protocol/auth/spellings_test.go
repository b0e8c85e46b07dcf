package auth_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/protocol/auth"
)

const appSubject = "CN=app,2.5.4.5=#130137,DC=org"

var (
	ofApp    = []string{appSubject, "CN=app,serialNumber=7,DC=org", "CN=app,SERIALNUMBER=7,0.9.2342.19200300.100.1.25=#13036f7267", "cn=app, serialnumber=7, dc=org"}
	ofOthers = []string{"DC=org,serialNumber=7,CN=app", "CN=App,serialNumber=7,DC=org", "CN=app+serialNumber=7,DC=org", "CN=app", "app", "x=y"}
)

func of(name string, permission kmsg.ACLPermissionType) auth.ACL {
	acl := auth.Allow(auth.UserPrefix+name, auth.Write, auth.Topic("t"))
	acl.Permission = permission
	return acl
}

func policyWith(users []string, acls ...auth.ACL) *auth.Policy {
	set := auth.ACLs(nil).With(acls...)
	return &auth.Policy{ACLs: func() auth.ACLs { return set }, HasUser: func(name string) bool { return slices.Contains(users, name) }}
}

func writes(c *auth.Caller) bool { return c.May(auth.Write, auth.Topic("t")) }

func filterFor(name string) auth.Filter {
	return auth.Filter{
		Principal: new(auth.UserPrefix + name), Kind: kmsg.ACLResourceTypeAny, Pattern: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	}
}

func TestACertificateIsDecidedAsIfAllItsACLsHadOneSpelling(t *testing.T) {
	spelled := rapid.Custom(func(t *rapid.T) auth.ACL {
		acl := anyACL.Draw(t, "acl")
		acl.Principal = auth.UserPrefix + rapid.SampledFrom(slices.Concat(ofApp, ofOthers, []string{"*"})).Draw(t, "name")
		return acl
	})
	rapid.Check(t, func(t *rapid.T) {
		var set auth.ACLs
		policy := &auth.Policy{ACLs: func() auth.ACLs { return set }}
		app := policy.CertificateCaller(appSubject, "::1") // whose connection outlasts the changes
		for range 4 {
			set = auth.ACLs(nil).With(rapid.SliceOfN(spelled, 0, 30).Draw(t, "acls")...)
			plain, own := slices.Clone(set), auth.ACLs(nil)
			for i, acl := range set {
				if slices.Contains(ofApp, acl.Principal[len(auth.UserPrefix):]) {
					plain[i].Principal, own = "User:bob", append(own, acl)
				} else if acl.Principal != auth.Everyone {
					plain[i].Principal = "User:bobby"
				}
			}
			for range 10 {
				operation, topic := operations.Draw(t, "asked"), names.Draw(t, "topic")
				if got := app.May(operation, auth.Topic(topic)); got != byTheBook(plain, false, operation, topic) || got != app.Snapshot(nil).May(operation, auth.Topic(topic)) {
					t.Fatalf("%s on %s: got %v", operation, topic, got)
				}
			}
			if got := app.MayWriteAnyTopic(); got != bob(false, plain...).MayWriteAnyTopic() {
				t.Fatalf("may write somewhere: got %v", got)
			}
			if got := policy.Matching(filterFor(rapid.SampledFrom(ofApp).Draw(t, "filter"))); !slices.Equal(got, own) {
				t.Fatalf("the filter selects %v", got)
			}
		}
	})
}

func TestASuperUserIsKnownByAnySpellingOfItsSubjectAlone(t *testing.T) {
	for _, name := range slices.Concat(ofApp, ofOthers) {
		policy := policyWith(nil)
		policy.SuperUsers = []string{auth.UserPrefix + name}
		if got := writes(policy.CertificateCaller(appSubject, "").Snapshot(nil)); got != slices.Contains(ofApp, name) {
			t.Errorf("with %s as the super user, got %v", name, got)
		}
	}
}

func TestAUserAndACertificateGetNothingOfEachOthersBySpelling(t *testing.T) {
	const user = "cn=app, serialnumber=7, dc=org"
	forCertificate, forUser := policyWith([]string{user}, of(appSubject, allow)), policyWith([]string{user}, of(user, allow))
	forCertificate.SuperUsers, forUser.SuperUsers = []string{auth.UserPrefix + ofApp[1]}, []string{auth.UserPrefix + user}
	if writes(forCertificate.Caller(auth.UserPrefix+user, "")) || len(forCertificate.Matching(filterFor(user))) > 0 {
		t.Error("the user has the certificate's rights or ACLs")
	}
	if app := forUser.CertificateCaller(appSubject, ""); writes(app) || writes(app.Snapshot(nil)) || app.MayWriteAnyTopic() || len(forUser.Matching(filterFor(appSubject))) > 0 {
		t.Error("the certificate has the user's rights or ACLs")
	}
	if writes(policyWith([]string{user}, of("*", allow), of(user, deny)).CertificateCaller(appSubject, "")) {
		t.Error("making a user has lifted a denial of the certificate")
	}
}

func TestASpellingWithTwoMeaningsAllowsOpensslsAndDeniesBoth(t *testing.T) {
	const uniqueIdentifier, userID = "0.9.2342.19200300.100.1.44=#0c0161", "UID=a"
	allowing, denying := policyWith(nil, of("uid=a", allow)), policyWith(nil, of("*", allow), of("uid=a", deny))
	got := []bool{
		writes(allowing.CertificateCaller(uniqueIdentifier, "")), writes(allowing.CertificateCaller(userID, "")),
		writes(denying.CertificateCaller(uniqueIdentifier, "")), writes(denying.CertificateCaller(userID, "")),
	}
	if !slices.Equal(got, []bool{true, false, false, false}) {
		t.Errorf("got %v", got)
	}
}

func TestASnapshotOfACallerKeepsItsRightsAndReadsNothingOfTheLoops(t *testing.T) {
	policy := policyWith(nil, of(ofApp[1], allow))
	app := policy.CertificateCaller(appSubject, "")
	snapshot := app.Snapshot(nil)
	policy.ACLs, policy.HasUser = policyWith(nil, of(ofApp[2], deny)).ACLs, func(string) bool { return true }
	if writes(app) || !writes(snapshot) {
		t.Errorf("the caller may write: %v; the snapshot: %v", writes(app), writes(snapshot))
	}
}
