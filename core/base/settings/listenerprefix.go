package settings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	listenerPrefix = "listener.name."
	// maxPrefixedBytes bounds a name with that prefix, and so the work of taking it apart.
	maxPrefixedBytes = 200

	reauthName     = "connections.max.reauth.ms"
	mechanismsName = "sasl.enabled.mechanisms"
	clientAuthName = "ssl.client.auth"
)

// prefixedName is listener.name.LISTENER.SETTING or listener.name.LISTENER.MECHANISM.SETTING, taken apart.
type prefixedName struct {
	listener, mechanism string
	setting             *Setting
}

// isPerListener reports whether the listeners of a node can differ in a security setting.
func isPerListener(name string) bool {
	return strings.HasPrefix(name, "ssl.") || strings.HasPrefix(name, "sasl.") && name != "sasl.login.timeout.ms" || name == reauthName
}

// splitPrefixed goes by the setting at the name's end, since a listener's own name may have dots.
func (t *Table[T]) splitPrefixed(name string) (p prefixedName, err error) {
	rest := strings.TrimPrefix(name, listenerPrefix)
	for i := 1; i < len(rest) && p.setting == nil && len(name) <= maxPrefixedBytes; i++ {
		if rest[i] == '.' {
			p.listener, p.setting = strings.ToUpper(rest[:i]), t.lookUp(rest[i+1:])
		}
	}
	if p.setting == nil {
		return p, fmt.Errorf("%.200s must be listener.name.NAME.SETTING, and ends in no setting that is known", name)
	}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAuthBearer, "GSSAPI"} {
		if cut := len(p.listener) - len(mechanism) - 1; cut > 0 && p.listener[cut] == '.' && sameListener(p.listener[cut:], mechanism) && !strings.HasPrefix(p.setting.Name, "ssl.") {
			p.listener, p.mechanism = p.listener[:cut], mechanism
			break
		}
	}
	switch s := p.setting; {
	case s.Support == Refused || s.Support == NoEffect:
	case !isPerListener(s.Name) && s.Name != "max.connections":
		err = fmt.Errorf("%s cannot be set: %s is the same for all listeners, so give it without the prefix", name, s.Name)
	case p.mechanism != "" && s.Name != reauthName && (p.mechanism != OAuthBearer || !strings.HasPrefix(s.Name, "sasl.oauthbearer.")):
		err = fmt.Errorf("%s cannot be set: %s is the same for all of a listener's mechanisms, so leave the mechanism out", name, s.Name)
	}
	return p, err
}

// findPrefixed describes a setting of one listener by the setting that it overrides.
func (t *Table[T]) findPrefixed(name string) (*Setting, error) {
	p, err := t.splitPrefixed(name)
	if err != nil {
		return nil, err
	}
	s := *p.setting
	s.Name, s.Scope, s.NodeNames = name, AtStart, nil
	return &s, nil
}

func prefixedNames(values map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return !strings.HasPrefix(name, listenerPrefix) })
}

// ListenerSettings describes the settings of single listeners that the node was started with.
func (n *Node) ListenerSettings() (all []*Setting) {
	for _, name := range prefixedNames(n.started) {
		if s, err := Nodes.Find(name); err == nil {
			all = append(all, s)
		}
	}
	return all
}

// secureListeners resolves each listener's security. A setting that would seem to protect something, and that no
// listener's protocol has a use for, is a problem.
func secureListeners(listeners []*Listener, started map[string]string) (problems Problems) {
	own := map[*Listener]*ownValues{}
	for _, l := range listeners {
		own[l] = &ownValues{values: map[string]string{}, givenAs: map[string]string{}}
	}
	for _, name := range prefixedNames(started) {
		p, err := Nodes.splitPrefixed(name)
		if err != nil || Nodes.Check(name, started[name]) != nil {
			continue // checkEach reports it
		}
		if i := slices.IndexFunc(listeners, func(l *Listener) bool { return sameListener(l.Name, p.listener) }); i < 0 {
			problems.Add(errNoSuchListener(name, p.listener, listeners), name, listenersName)
		} else if p.setting.Support == Honoured {
			problems.Add(own[listeners[i]].add(listeners[i], p, name, strings.TrimSpace(started[name])), name)
		}
	}
	for _, l := range listeners {
		problems = append(problems, l.secure(started, own[l])...)
	}
	for _, name := range slices.Sorted(maps.Keys(started)) {
		s := Nodes.byName[name]
		if s == nil || s.Support != Honoured || !isPerListener(name) || strings.TrimSpace(started[name]) == s.Default {
			continue
		}
		if !slices.ContainsFunc(listeners, func(l *Listener) bool { return l.inherits(name) }) {
			problems.Add(fmt.Errorf("%s applies to no listener: it is for %s", name, whoInherits(name)), name, listenersName, protocolsName)
		}
	}
	return problems
}

// ownValues are those that have one listener's prefix, by their names without it.
type ownValues struct{ values, givenAs map[string]string }

func (o *ownValues) add(l *Listener, p prefixedName, givenAs, value string) error {
	name := p.setting.Name
	if usable := !isPerListener(name) || l.hasLayerOf(name); !usable && value != p.setting.Default {
		return fmt.Errorf("%s has no effect, since the protocol of listener %s is %s: see %s", givenAs, l.Name, l.Protocol, protocolsName)
	}
	if name == reauthName && p.mechanism != "" {
		milliseconds, _ := strconv.ParseInt(value, 10, 64) // it has been checked
		if l.MechanismReauth == nil {
			l.MechanismReauth = map[string]time.Duration{}
		}
		l.MechanismReauth[p.mechanism] = time.Duration(min(milliseconds, longestDuration.Milliseconds())) * time.Millisecond
		return nil
	}
	if earlier, twice := o.values[name]; twice && earlier != value {
		return fmt.Errorf("%s and %s are one setting, and have different values", o.givenAs[name], givenAs)
	}
	o.values[name], o.givenAs[name] = value, givenAs
	return nil
}

// hasLayerOf reports whether the listener's protocol has the layer, TLS or SASL, that a setting is about.
func (l *Listener) hasLayerOf(name string) bool {
	if strings.HasPrefix(name, "ssl.") {
		return l.Encrypts()
	}
	return l.usesSASL()
}

// inherits reports whether the node's value of a per-listener setting counts for this listener. It goes
// by the listener's protocol, ClientAuth and Mechanisms.
func (l *Listener) inherits(name string) bool {
	switch {
	case name == clientAuthName: // so that SSL and SASL_SSL listeners can stand side by side (KIP-684)
		return l.Protocol == SSL
	case name == "ssl.truststore.location" || name == mappingRules:
		return l.ClientAuth != "none"
	case strings.HasPrefix(name, "sasl.oauthbearer."):
		return l.TakesTokens()
	}
	return l.hasLayerOf(name)
}

// whoInherits says in words what inherits decides.
func whoInherits(name string) string {
	switch {
	case name == clientAuthName:
		return "SSL listeners, and a SASL_SSL listener takes it only as listener.name.NAME.ssl.client.auth, as in Kafka"
	case name == "ssl.truststore.location" || name == mappingRules:
		return "listeners with ssl.client.auth=required or requested"
	case strings.HasPrefix(name, "sasl.oauthbearer."):
		return "SASL listeners with the mechanism OAUTHBEARER"
	case strings.HasPrefix(name, "ssl."):
		return "SSL and SASL_SSL listeners"
	}
	return "SASL_PLAINTEXT and SASL_SSL listeners"
}

// secure fills in the listener's Security, and finds its conflicts.
func (l *Listener) secure(started map[string]string, own *ownValues) (problems Problems) {
	resolve := func() *Node {
		values := maps.Clone(started)
		maps.DeleteFunc(values, func(name, _ string) bool { return isPerListener(name) && !l.inherits(name) })
		if _, hasOwn := own.values["ssl.keystore.location"]; hasOwn {
			delete(values, "ssl.key.location") // that is the key of the node's certificate, not of this one
		}
		maps.Copy(values, own.values)
		return Nodes.resolve(Layers{{FromStart, values}})
	}
	l.Security = resolve().Security // for ClientAuth and Mechanisms, which decide what else it inherits
	resolved := resolve()
	l.Security = resolved.Security
	if _, limited := own.values["max.connections"]; limited {
		l.MaxConnections = resolved.MaxConnections
	}

	needs := func(name string) {
		prefixed := listenerPrefix + strings.ToLower(l.Name) + "." + name
		problems.Add(fmt.Errorf("listener %s is %s, and needs %s or %s", l.Name, l.Protocol, name, prefixed), listenersName, name, prefixed)
	}
	if l.Encrypts() && l.ClientTLS.Keystore == "" {
		needs("ssl.keystore.location")
	}
	if l.usesSASL() && len(l.Mechanisms) == 0 {
		needs(mechanismsName)
	}
	for _, conflict := range l.securityConflicts() {
		for i, name := range conflict.Names {
			if givenAs := own.givenAs[name]; givenAs != "" {
				conflict.Names[i] = givenAs
			}
		}
		problems.Add(fmt.Errorf("listener %s: %w", l.Name, conflict.Err), conflict.Names...)
	}
	return problems
}
