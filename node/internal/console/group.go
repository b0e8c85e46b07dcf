package console

import (
	"cmp"
	"maps"
	"slices"

	"quipu/core/coordinator/group"
	"quipu/core/coordinator/share"
	"quipu/core/protocol/auth"
	"quipu/node/internal/survey"
)

// These are how many a group's page lists.
const maxMembers, maxNotices = 200, 10

type groupPage struct {
	groupRow
	Rows   []progressRow
	Pager  pager
	Listed []group.Member
	// Head is that of Rows, and MembersHead that of Listed.
	Head, MembersHead []heading
	// Only a share group has these. Notices say why a dead letter waits, or why a partition is read no further.
	InFlight, Waiting total
	Notices           []string
}

type progressRow struct {
	survey.Progress
	// Owner is nil if no member has the partition.
	Owner *group.Member
	// Share is its lag against the greatest, in percent.
	Share    float64
	Readable bool
}

func (req *pageRequest) buildGroupPage(id string) error {
	if err := req.caller.Require(auth.Describe, auth.Group(id)); err != nil {
		return err
	}
	g, err := req.Group(id)
	if err != nil {
		return err
	} else if g == nil {
		return notFound("there is no group %.300q", id)
	}
	page := &groupPage{groupRow: req.newGroupRows(*g)[0]}
	req.Title, req.Page = "Group", page
	req.finishGroupRow(&page.groupRow)
	type place struct {
		topic string
		index int32
	}
	owners := map[place]*group.Member{}
	for i, member := range g.Members {
		maps.DeleteFunc(member.Assigned, func(topic string, _ []int32) bool { return req.Topic(topic) == nil || !req.mayDescribeTopic(topic) })
		for topic, partitions := range member.Assigned {
			for _, index := range partitions {
				owners[place{topic, index}] = &g.Members[i]
			}
		}
	}
	page.Listed = slices.Clone(g.Members)
	if page.MembersHead, err = sortRows(req, "members", page.Listed, memberColumns()); err != nil {
		return err
	}
	page.Listed = page.Listed[:min(len(page.Listed), maxMembers)]
	var greatest int64
	for _, p := range page.Progress {
		greatest = max(greatest, p.Lag)
		if p.Status != nil {
			page.addStatus(p.Status)
		}
	}
	if req.Sort() == "" {
		sortProgress(page.Progress)
	}
	for _, p := range page.Progress {
		page.Rows = append(page.Rows, progressRow{p, owners[place{p.Topic, p.Partition.Index}], percent(p.Lag, greatest), req.mayReadTopic(p.Topic)})
	}
	if page.Head, err = sortRows(req, "sort", page.Rows, progressColumns(g.IsShare())); err != nil {
		return err
	}
	page.Rows, page.Pager, err = paginate(req, page.Rows)
	return err
}

func (page *groupPage) addStatus(s *share.Status) {
	page.InFlight.add(int64(s.InFlight), s.HighWatermark >= 0)
	page.Waiting.add(int64(s.Waiting()), s.HighWatermark >= 0)
	for _, notice := range []string{s.LetterProblem, s.Paused} {
		if notice != "" && len(page.Notices) < maxNotices && !slices.Contains(page.Notices, notice) {
			page.Notices = append(page.Notices, notice)
		}
	}
}

// Waited is the partition's lag in seconds.
func (r progressRow) Waited() total { return timeLagOf(r.Progress) }

// sortProgress puts trouble first, as compareGroups does. Lag counts only where a partition could otherwise
// be on a later page: it changes with every refresh, and rows that stay put are easier to watch.
func sortProgress(partitions []survey.Progress) {
	slices.SortStableFunc(partitions, func(a, b survey.Progress) int {
		order := cmp.Or(cmp.Compare(b.Missed, a.Missed), trueFirst(a.PastEnd, b.PastEnd), trueFirst(!a.Known, !b.Known))
		if len(partitions) > pageRows {
			order = cmp.Or(order, trueFirst(a.TimeLag >= lateAfter, b.TimeLag >= lateAfter), cmp.Compare(b.Lag, a.Lag))
		}
		return order
	})
}
