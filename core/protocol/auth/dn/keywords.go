package dn

import (
	"regexp"
	"strconv"
	"strings"

	"quipu/core/base/assert"
)

// keywords has the names of attributes, by arc and last number: openssl's
// short and long ones, and then those that only Java or Windows use.
var keywords = map[string]map[int]string{
	"2.5.4": {
		3: "CN commonName", 4: "SN surname", 5: "serialNumber", 6: "C countryName", 7: "L localityName", 8: "ST stateOrProvinceName S",
		9: "street streetAddress", 10: "O organizationName", 11: "OU organizationalUnitName", 12: "title T", 13: "description",
		14: "searchGuide", 15: "businessCategory", 16: "postalAddress", 17: "postalCode", 18: "postOfficeBox",
		19: "physicalDeliveryOfficeName", 20: "telephoneNumber", 21: "telexNumber", 22: "teletexTerminalIdentifier",
		23: "facsimileTelephoneNumber", 24: "x121Address", 25: "internationaliSDNNumber", 26: "registeredAddress",
		27: "destinationIndicator", 28: "preferredDeliveryMethod", 29: "presentationAddress", 30: "supportedApplicationContext",
		31: "member", 32: "owner", 33: "roleOccupant", 34: "seeAlso", 35: "userPassword", 36: "userCertificate", 37: "cACertificate",
		38: "authorityRevocationList", 39: "certificateRevocationList", 40: "crossCertificatePair", 41: "name", 42: "GN givenName",
		43: "initials", 44: "generationQualifier generation", 45: "x500UniqueIdentifier", 46: "dnQualifier DNQ",
		47: "enhancedSearchGuide", 48: "protocolInformation", 49: "distinguishedName", 50: "uniqueMember", 51: "houseIdentifier",
		52: "supportedAlgorithms", 53: "deltaRevocationList", 54: "dmdName", 65: "pseudonym", 72: "role", 97: "organizationIdentifier",
		98: "c3 countryCode3c", 99: "n3 countryCode3n", 100: "dnsName",
	},
	"0.9.2342.19200300.100.1": {
		1: "UID userId", 2: "textEncodedORAddress", 3: "mail rfc822Mailbox", 4: "info", 5: "favouriteDrink", 6: "roomNumber",
		7: "photo", 8: "userClass", 9: "host", 10: "manager", 11: "documentIdentifier", 12: "documentTitle", 13: "documentVersion",
		14: "documentAuthor", 15: "documentLocation", 20: "homeTelephoneNumber", 21: "secretary", 22: "otherMailbox",
		23: "lastModifiedTime", 24: "lastModifiedBy", 25: "DC domainComponent", 26: "aRecord", 27: "pilotAttributeType27",
		28: "mXRecord", 29: "nSRecord", 30: "sOARecord", 31: "cNAMERecord", 37: "associatedDomain", 38: "associatedName",
		39: "homePostalAddress", 40: "personalTitle", 41: "mobileTelephoneNumber", 42: "pagerTelephoneNumber",
		43: "friendlyCountryName", 44: "uniqueIdentifier", 45: "organizationalStatus", 46: "janetMailbox", 47: "mailPreferenceOption",
		48: "buildingName", 49: "dSAQuality", 50: "singleLevelQuality", 51: "subtreeMinimumQuality", 52: "subtreeMaximumQuality",
		53: "personalSignature", 54: "dITRedirect", 55: "audio", 56: "documentPublisher",
	},
	"1.2.840.113549.1.9": {
		1: "emailAddress email E", 2: "unstructuredName", 7: "challengePassword", 8: "unstructuredAddress", 20: "friendlyName",
	},
	"1.3.6.1.4.1.311.60.2.1": {
		1: "jurisdictionL jurisdictionLocalityName", 2: "jurisdictionST jurisdictionStateOrProvinceName",
		3: "jurisdictionC jurisdictionCountryName",
	},
	"1.3.6.1.5.5.7.9": {
		1: "id-pda-dateOfBirth", 2: "id-pda-placeOfBirth", 3: "id-pda-gender", 4: "id-pda-countryOfCitizenship",
		5: "id-pda-countryOfResidence",
	},
	"1.2.643.100": {
		1: "OGRN", 3: "SNILS", 5: "OGRNIP",
	},
	"1.2.643.3.131.1": {
		1: "INN",
	},
}

// byKeyword has the OID for each keyword in lower case.
var byKeyword = func() map[string]string {
	oids := map[string]string{}
	for arc, attributes := range keywords {
		for number, names := range attributes {
			for _, name := range strings.Fields(strings.ToLower(names)) {
				if oids[name] != "" {
					assert.Failf("dn: the keyword %s is listed twice", name)
				}
				oids[name] = arc + "." + strconv.Itoa(number)
			}
		}
	}
	return oids
}()

var dotted = regexp.MustCompile(`^[0-2](\.(0|[1-9][0-9]*))+$`)

// oidsOf gives the type that a keyword or a number stands for, and the one that
// it perhaps does: see [Name]. Both are empty if it is not known.
func oidsOf(keyword string) (oid, alternative string) {
	if keyword == "uid" {
		return byKeyword["uniqueidentifier"], byKeyword["uid"]
	}
	keyword = strings.ToLower(keyword)
	if number := strings.TrimPrefix(keyword, "oid."); dotted.MatchString(number) {
		return number, number
	}
	return byKeyword[keyword], byKeyword[keyword]
}
