package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/share"
	"quipu/sim/client"
)

var (
	acquired    = newFact("acquired", "A member of a share group got records.")
	redelivered = newFact("redelivered", "A member of a share group got a record that had been delivered before.")
	lockLost    = newFact("lock-lost", "A member acknowledged a record whose lock had ended.")
)

// ackType is an acknowledgement, by its number in the protocol.
type ackType int8

const (
	accept ackType = iota + 1
	release
	reject
)

var ackVerbs = map[ackType]string{accept: "accept", release: "release", reject: "reject"}

// shareGroup is a queue. Its members act only when the script tells them to.
type shareGroup struct {
	*player
	name, topic        string
	accepted, rejected []readRecord
}

// shareMember has a session with each leader that it has fetched from. In place of heartbeats, it joins before each fetch.
type shareMember struct {
	*scriptedClient
	group    *shareGroup
	sessions map[string]*client.ShareSession
	// held are the records that it believes it has the locks of.
	held     []heldRecord
	accepted []readRecord
}

type heldRecord struct {
	readRecord
	session *client.ShareSession
}

func parseShareGroup(w *lineArgs) action {
	name, topic, given := w.declare(aShareGroup), w.name(aTopic), w.settings()
	values := map[string]string{"share.auto.offset.reset": "earliest"}
	maps.Copy(values, given)
	return func(p *player) {
		g := &shareGroup{player: p, name: name, topic: topic}
		p.administer("make "+name, func(c *client.Client) error {
			request := &kmsg.ShareGroupHeartbeatRequest{GroupID: name, MemberID: name, MemberEpoch: -1}
			request.UnknownTags.Set(share.CreateTag, codec.Marshal(values))
			return g.heartbeat(c, request)
		})
		p.addClient(name, g)
		text := fmt.Sprintf("The share group %s reads %s", name, topic)
		if len(given) > 0 {
			text += ". It sets " + listSettings(given)
		}
		p.narrate("%s.", text)
		p.passTime(settleTime)
	}
}

func (g *shareGroup) heartbeat(c *client.Client, request *kmsg.ShareGroupHeartbeatRequest) error {
	answer, err := c.Metadata.RequestCoordinator(client.GroupCoordinator, g.name, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ShareGroupHeartbeatResponse)
	if err = g.coordinatorError(c, response.ErrorCode); err != nil && response.ErrorMessage != nil {
		err = fmt.Errorf("%s: %w", *response.ErrorMessage, err)
	}
	return err
}

func (g *shareGroup) coordinatorError(c *client.Client, code int16) error {
	if code != 0 {
		c.Metadata.ForgetCoordinator(client.GroupCoordinator, g.name)
	}
	return kerr.ErrorForCode(code)
}

func (g *shareGroup) coordinatorKey() (topic, key string) { return meta.OffsetsTopic, g.name }

func parseShareMember(w *lineArgs) action {
	name, group := w.declare(aShareMember), w.name(aShareGroup)
	return func(p *player) {
		p.addClient(name, &shareMember{scriptedClient: p.newClient(name), group: p.clientsByName[group].(*shareGroup), sessions: map[string]*client.ShareSession{}})
	}
}

func parseAcquire(w *lineArgs) action {
	name, count := w.name(aShareMember), maxRecords
	if w.more() {
		count = w.asNumber("acquire", w.next("a count"), 1, maxRecords)
	}
	return func(p *player) {
		m := p.clientsByName[name].(*shareMember)
		var got []string
		var err error
		for _, partition := range p.partitions(m.group.topic) {
			if len(got) < count {
				err = cmp.Or(err, m.runWithRetries(func(c *client.Client) error {
					some, err := m.fetch(c, partition, count-len(got))
					got = append(got, some...)
					return err
				}))
			}
		}
		if len(got) == 0 && err != nil {
			p.narrate("%s cannot fetch: %s.", name, errorName(err))
		} else {
			p.narrate("%s acquires %s.", name, formatRecords(got))
		}
		p.passTime(settleTime / 5)
	}
}

// fetch runs on the member's task, and gives the records as the transcript names them.
func (m *shareMember) fetch(c *client.Client, partition client.Partition, count int) (got []string, _ error) {
	join := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.group.name, MemberID: m.name, SubscribedTopicNames: []string{partition.Topic}}
	if err := cmp.Or(m.group.heartbeat(c, join), c.Metadata.Refresh(partition.Topic)); err != nil {
		return nil, err
	}
	address := c.Metadata.Leader(partition).Address
	if address == "" {
		return nil, kerr.LeaderNotAvailable
	} else if m.sessions[address] == nil {
		m.sessions[address] = client.NewShareSession(c, m.group.name, address)
	}
	session := m.sessions[address]
	all, err := session.Fetch([]client.Partition{partition}, nil, client.ShareFetchOptions{MaxWait: settleTime / 5, MaxRecords: count, MaxBytes: 1 << 20, Exact: true})
	for _, a := range all {
		if a.Record == nil { // a transaction's marker, or a gap: its lock is left to expire
			continue
		}
		r := readRecord{partition, a.Offset, textOf(*a.Record)}
		m.held = append(slices.DeleteFunc(m.held, func(h heldRecord) bool { return h.readRecord == r }), heldRecord{r, session})
		if m.setFact(acquired); a.Count > 1 {
			m.setFact(redelivered)
			r.text += unbroken(fmt.Sprintf(" (delivery %d)", a.Count))
		}
		got = append(got, r.text)
	}
	return got, err
}

func parseAcknowledge(kind ackType) func(*lineArgs) action {
	return func(w *lineArgs) action {
		name := w.name(aShareMember)
		var named []string
		for w.more() {
			named = append(named, w.next("a record"))
		}
		return func(p *player) {
			m := p.clientsByName[name].(*shareMember)
			chosen := slices.DeleteFunc(slices.Clone(m.held), func(h heldRecord) bool { return named != nil && !slices.Contains(named, h.text) })
			var done []string
			for _, h := range chosen {
				if err := m.acknowledge(h, kind); err != nil {
					p.narrate("%s tries to %s %s, and gets %s.", name, ackVerbs[kind], h.text, errorName(err))
				} else {
					done = append(done, h.text)
				}
			}
			if len(chosen) == 0 {
				p.narrate("%s has nothing to %s.", name, ackVerbs[kind])
			} else if len(done) > 0 {
				p.narrate("%s %ss %s.", name, ackVerbs[kind], formatRecords(done))
			}
			p.passTime(settleTime / 5)
		}
	}
}

func (m *shareMember) acknowledge(h heldRecord, kind ackType) error {
	ack, g := &client.ShareAck{Partition: h.partition, Offset: h.offset, Type: int8(kind)}, m.group
	m.held = slices.DeleteFunc(m.held, func(other heldRecord) bool { return other == h })
	m.runOnTask(func() { h.session.Acknowledge([]*client.ShareAck{ack}, false) })
	switch {
	case client.OneOf(ack.Err, kerr.InvalidRecordState, kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch):
		m.setFact(lockLost)
	case ack.Err == nil && kind == accept:
		m.accepted, g.accepted = append(m.accepted, h.readRecord), append(g.accepted, h.readRecord)
	case ack.Err == nil && kind == reject:
		g.rejected = append(g.rejected, h.readRecord)
	}
	return ack.Err
}

// checkOrder looks for records that were accepted after a later one of their partition, or of their key.
func (g *shareGroup) checkOrder() {
	for i, r := range g.accepted {
		key, _, keyed := strings.Cut(r.text, ":")
		for _, before := range g.accepted[:i] {
			if before.partition == r.partition && before.offset > r.offset {
				g.setFact(shuffled)
				g.facts[reordered] = g.facts[reordered] || keyed && strings.HasPrefix(before.text, key+":")
			}
		}
	}
}

// status asks for a partition's start offset and backlog. Both are negative if the group has not started there, or nobody answers.
func (g *shareGroup) status(partition client.Partition) (start, backlog int64) {
	start, backlog = -1, -1
	_ = g.operator.runWithRetries(func(c *client.Client) error {
		asked := []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: partition.Topic, Partitions: []int32{partition.Index}}}
		request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: g.name, Topics: asked}}}
		answer, err := c.Metadata.RequestCoordinator(client.GroupCoordinator, g.name, request)
		if err != nil {
			return err
		}
		group := answer.(*kmsg.DescribeShareGroupOffsetsResponse).Groups[0]
		for _, topic := range group.Topics {
			start, backlog = topic.Partitions[0].StartOffset, topic.Partitions[0].Lag
		}
		return g.coordinatorError(c, group.ErrorCode)
	})
	return start, backlog
}

// unsettled are the records from the start offsets on that no member has accepted or rejected.
func (g *shareGroup) unsettled() (left []readRecord) {
	for _, partition := range g.partitions(g.topic) {
		start, _ := g.status(partition)
		for _, e := range g.snapshots[partition].bestLog().entries {
			r := readRecord{partition, int64(e.offset), e.text}
			if r.offset >= start && !e.batch.Control() && !slices.Contains(g.accepted, r) && !slices.Contains(g.rejected, r) {
				left = append(left, r)
			}
		}
	}
	return left
}

func (g *shareGroup) positionRows(topic string) map[client.Partition]row {
	if topic != g.topic {
		return nil
	}
	places := map[client.Partition]row{}
	for _, partition := range g.partitions(topic) {
		if start, backlog := g.status(partition); start >= 0 && backlog >= 0 {
			places[partition] = pointerRow(g.name, min(ids.Offset(start), g.snapshots[partition].bestLog().LogEndOffset), fmt.Sprint("start, backlog ", backlog))
		}
	}
	return places
}

func (g *shareGroup) outcome() string {
	g.checkOrder()
	text := fmt.Sprintf("%s accepted %s.", g.name, formatRecords(texts(g.accepted)))
	if topic := "dlq." + g.name; g.image() != nil && g.image().Topic(topic) != nil {
		var letters []client.Record
		if g.operator.runOnTask(func() { letters, _, _ = g.operator.fetchToEnd(client.Partition{Topic: topic}, 0, false) }); len(letters) > 0 {
			text += g.describeFinding(deadLettered, "Dead letters", textsOf(letters))
		}
	}
	return text + " " + labelled("Still to do", texts(g.unsettled()))
}

func (g *shareGroup) picture() ClientPicture {
	picture := ClientPicture{Name: g.name, Kind: "share group", Notes: []string{"reads " + g.topic}}
	if name := g.unusedMemberName(); name != "" {
		picture.Choices = []Choice{{"Add a member", "share-member " + name + " " + g.name}}
	}
	return picture
}

func (m *shareMember) picture() ClientPicture {
	picture := ClientPicture{
		Name: m.name, Kind: "member of " + m.group.name, Records: pictureRecords(m.accepted, "accepted"),
		Choices: []Choice{{"Acquire one", "acquire " + m.name + " 1"}, {Label: "Accept"}, {Label: "Release"}, {Label: "Reject"}},
	}
	for _, h := range m.held {
		picture.Records = append(picture.Records, RecordPicture{h.text, "acquired"})
	}
	for kind := accept; kind <= reject && len(m.held) > 0; kind++ {
		picture.Choices[kind].Line = ackVerbs[kind] + " " + m.name
	}
	return picture
}
