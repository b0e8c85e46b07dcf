package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxListeners bounds a node's listeners, whose sockets come out of the few descriptors that it reserves.
const MaxListeners = 10

// Kafka's security protocols.
const (
	Plaintext     = "PLAINTEXT"
	SSL           = "SSL"
	SASLPlaintext = "SASL_PLAINTEXT"
	SASLSSL       = "SASL_SSL"
)

var securityProtocols = []string{Plaintext, SSL, SASLPlaintext, SASLSSL}

const (
	listenersName  = "listeners"
	advertisedName = "advertised.listeners"
	protocolsName  = "listener.security.protocol.map"
)

var listenerRows = []row[Node]{
	honoured[Node](listenersName, textLists, "", nil,
		"Where the node serves clients, as NAME://HOST:PORT,... It takes the place of --listen. Peers connect at --peer-listen."),
	honoured[Node](advertisedName, textLists, "", nil,
		"What each listener's clients are told to connect to, as NAME://HOST:PORT,... A listener that is left out advertises where it listens."),
	honoured[Node](protocolsName, textLists, "", nil,
		"Each listener's security protocol, as NAME:PROTOCOL,... One that is named PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL needs no entry."),
	honoured[Node](listenerPrefix+"*", texts, "", nil,
		"Gives one listener its own value of an ssl.* or sasl.* setting, of connections.max.reauth.ms or of max.connections, as listener.name.outside.ssl.keystore.location does.").internal(),
}

// Listener is one of the places at which a node serves clients.
type Listener struct {
	// Name is in upper case. It is empty for the one listener of a node without the setting listeners,
	// which has no Address either: --listen gives that.
	Name, Protocol string
	// Address and Advertised are HOST:PORT, and their hosts have yet to be checked. Advertised may be empty.
	Address, Advertised string
	// Security has the listener's own values laid over the node's, and none that its protocol has no use for.
	Security
	// MechanismReauth has connections.max.reauth.ms for each SASL mechanism that has a value of its own.
	MechanismReauth map[string]time.Duration
	// MaxConnections is 0 unless the listener has a limit of its own, within the node's.
	MaxConnections int
}

// Encrypts reports whether the listener speaks TLS.
func (l *Listener) Encrypts() bool { return l.Protocol == SSL || l.Protocol == SASLSSL }

func (l *Listener) usesSASL() bool { return l.Protocol == SASLPlaintext || l.Protocol == SASLSSL }

// Authenticates reports whether any listener does. ACLs then apply on all of them.
func (n *Node) Authenticates() bool {
	return slices.ContainsFunc(n.Listeners, (*Listener).Authenticates)
}

// UsesSASL reports whether any listener does.
func (n *Node) UsesSASL() bool { return slices.ContainsFunc(n.Listeners, (*Listener).usesSASL) }

// HTTPListener is the listener whose TLS and logins the HTTP port shares: the first of those that
// ask most of a client. So an open listener beside a secured one does not open the console.
func (n *Node) HTTPListener() *Listener {
	strictness := func(l *Listener) (score int) {
		for _, asks := range []bool{l.usesSASL() || l.ClientAuth == "required", l.Authenticates(), l.Encrypts()} {
			if score *= 2; asks {
				score++
			}
		}
		return score
	}
	return slices.MaxFunc(n.Listeners, func(a, b *Listener) int { return strictness(a) - strictness(b) })
}

// resolveListeners works out the node's listeners from what it was started with. It gives none if they cannot be read.
func (n *Node) resolveListeners() (listeners []*Listener, problems Problems) {
	if len(Items(n.started[listenersName])) == 0 {
		return []*Listener{n.unnamedListener()}, append(n.withoutListenersConflicts(), n.securityConflicts()...)
	}
	listeners, problems = parseListeners(n.started)
	if len(problems) > 0 { // whatever else seems wrong may only follow from these
		return nil, problems
	}
	return listeners, secureListeners(listeners, n.started)
}

// unnamedListener is that of --listen, whose protocol follows from the node's settings.
func (n *Node) unnamedListener() *Listener {
	l := &Listener{Protocol: Plaintext, Security: n.Security}
	if n.ClientTLS.Keystore != "" {
		l.Protocol = SSL
	}
	if len(n.Mechanisms) > 0 {
		l.Protocol = "SASL_" + l.Protocol
	}
	return l
}

func (n *Node) withoutListenersConflicts() (problems Problems) {
	for _, name := range slices.Concat([]string{advertisedName, protocolsName}, prefixedNames(n.started)) {
		if strings.TrimSpace(n.started[name]) != "" {
			problems.Add(fmt.Errorf("%s is for the listeners that the setting listeners names, and that is not set", name), name)
		}
	}
	return problems
}

// parseListeners gives each listener its name, addresses and protocol.
func parseListeners(values map[string]string) (listeners []*Listener, problems Problems) {
	declared := parseEndpoints(listenersName, values, &problems)
	if len(problems) > 0 {
		return nil, problems
	} else if len(declared) == 0 || len(declared) > MaxListeners {
		problems.Add(fmt.Errorf("listeners names %d listeners, and a node has from 1 to %d", len(declared), MaxListeners), listenersName)
		return nil, problems
	}
	protocols := parseProtocols(values, &problems)
	for i, e := range declared {
		if other := slices.IndexFunc(declared[:i], func(o endpoint) bool { return o.port == e.port }); other >= 0 && e.port != 0 {
			problems.Add(fmt.Errorf("listeners puts both %s and %s on port %d: give each its own", declared[other].name, e.name, e.port), listenersName)
		}
		protocol, mapped := protocols[e.name]
		if !mapped && slices.Contains(securityProtocols, e.name) {
			protocol = e.name
		} else if !mapped {
			problems.Add(fmt.Errorf("listener %s has no security protocol: add %[1]s:PROTOCOL to %s, with one of %s",
				e.name, protocolsName, strings.Join(securityProtocols, ", ")), listenersName, protocolsName)
		}
		listeners = append(listeners, &Listener{Name: e.name, Protocol: protocol, Address: e.address})
	}
	for _, e := range parseEndpoints(advertisedName, values, &problems) {
		if i := slices.IndexFunc(listeners, func(l *Listener) bool { return l.Name == e.name }); i >= 0 {
			listeners[i].Advertised = e.address
		} else {
			problems.Add(errNoSuchListener(advertisedName, e.name, listeners), advertisedName, listenersName)
		}
	}
	return listeners, problems
}

func errNoSuchListener(setting, name string, listeners []*Listener) error {
	var known []string
	for _, l := range listeners {
		known = append(known, l.Name)
	}
	return fmt.Errorf("%s names listener %s, but listeners has only %s", setting, name, strings.Join(known, ", "))
}

// endpoint is one NAME://HOST:PORT.
type endpoint struct {
	name, address string
	port          uint64
}

func parseEndpoints(setting string, values map[string]string, problems *Problems) (endpoints []endpoint) {
	for _, item := range nonEmptyItems(values[setting]) {
		name, address, _ := strings.Cut(item, "://")
		colon := strings.LastIndexByte(address, ':')
		port, err := strconv.ParseUint(address[colon+1:], 10, 16)
		switch name = strings.ToUpper(name); {
		case !isListenerName(name) || colon < 0 || err != nil:
			problems.Add(fmt.Errorf("%s must list NAME://HOST:PORT with commas between and ports up to 65535, not %.80q", setting, item), setting)
		case slices.ContainsFunc(endpoints, func(e endpoint) bool { return sameListener(e.name, name) }):
			problems.Add(fmt.Errorf("%s names listener %s twice", setting, name), setting)
		default:
			endpoints = append(endpoints, endpoint{name, address, port})
		}
	}
	return endpoints
}

// parseProtocols reads listener.security.protocol.map. As in Kafka, it may name listeners that the node lacks.
func parseProtocols(values map[string]string, problems *Problems) map[string]string {
	protocols := map[string]string{}
	for _, item := range nonEmptyItems(values[protocolsName]) {
		name, protocol, _ := strings.Cut(strings.ToUpper(item), ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if !isListenerName(name) || !slices.Contains(securityProtocols, protocol) {
			problems.Add(fmt.Errorf("%s must list NAME:PROTOCOL with one of %s, not %.80q", protocolsName, strings.Join(securityProtocols, ", "), item), protocolsName)
		} else if earlier, twice := protocols[name]; twice && earlier != protocol {
			problems.Add(errors.New(protocolsName+" gives listener "+name+" two protocols"), protocolsName)
		}
		protocols[name] = protocol
	}
	return protocols
}

func nonEmptyItems(list string) []string {
	return slices.DeleteFunc(Items(list), func(item string) bool { return item == "" })
}

func isListenerName(name string) bool {
	return len(nameWords(name)) > 0 && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !isNameSeparator(r)
	})
}

// sameListener takes dots, dashes and underscores for one another, since a variable's name can only have the last.
func sameListener(a, b string) bool { return slices.Equal(nameWords(a), nameWords(b)) }

func nameWords(name string) []string { return strings.FieldsFunc(name, isNameSeparator) }

func isNameSeparator(r rune) bool { return r == '_' || r == '-' || r == '.' }
