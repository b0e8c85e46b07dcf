package recovery

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
)

// ErrSoleVoter is wrapped in the error for a folder that needs no recovery, such as one that has had it.
var ErrSoleVoter = errors.New("is the only voter already, so there is nothing to recover: start it")

// Plan is a recovery that has been worked out, and has changed nothing yet.
type Plan struct {
	// Folders are in the order in which [Plan.Apply] must get them. The first has the newest metadata.
	Folders []*Folder
	// Image is that metadata, before the recovery.
	Image *image.Image
	// Survivors and Lost are all the nodes, sorted by id.
	Survivors, Lost []ids.Node

	recovery quorum.Recovery
	record   image.Recover
}

// NewPlan works out the recovery of a cluster from some of its folders. The others are further survivors, whose
// folders are elsewhere.
func NewPlan(folders []*Folder, others []ids.Node, nowMs int64) (*Plan, error) {
	p := &Plan{Folders: slices.SortedFunc(slices.Values(folders), func(a, b *Folder) int { return compareMetadata(b, a) })}
	newest := p.Folders[0]
	if newest.Metadata == nil {
		return nil, fmt.Errorf("%s: %w; a recovery needs one folder that has its metadata", newest.Name, newest.NoMetadata)
	}
	if err := p.checkFolders(); err != nil {
		return nil, err
	}
	var err error
	if p.Image, err = newest.replay(); err != nil {
		return nil, fmt.Errorf("%s: %w", newest.Name, err)
	}
	if err := p.sortNodes(others); err != nil {
		return nil, err
	}
	p.recovery = quorum.Recovery{Count: newest.recoveries + 1, Node: newest.Node, TimeMs: nowMs}
	for _, f := range p.Folders {
		if f.Metadata != nil {
			p.recovery.Count = max(p.recovery.Count, f.Metadata.SupersededBy.Count+1)
		}
	}
	p.record = image.Recover{Voter: newest.Node, Survivors: p.Survivors, Steps: p.recovery.Count - newest.recoveries, TimeMs: nowMs, Level: feature.VoterChanges}
	return p, p.record.Check(p.Image)
}

// checkFolders refuses folders that are not of one cluster, and those that could elect a controller as they are.
func (p *Plan) checkFolders() error {
	newest := p.Folders[0]
	var raftIDs []uint64
	var voting []ids.Node
	for i, f := range p.Folders {
		if f.clusterID != "" && f.clusterID != newest.clusterID {
			return fmt.Errorf("%s belongs to cluster %s, and %s to cluster %s", newest.Name, newest.clusterID, f.Name, f.clusterID)
		}
		if j := slices.IndexFunc(p.Folders[:i], func(other *Folder) bool { return other.Node == f.Node }); j >= 0 {
			return fmt.Errorf("%s and %s are both node %d's: give one of them", p.Folders[j].Name, f.Name, f.Node)
		}
		m := f.Metadata
		if m != nil && m.Pending == nil && m.Recovery == newest.Metadata.Recovery && m.SupersededBy.Count <= m.Recovery.Count {
			raftIDs, voting = append(raftIDs, m.Key.RaftID), append(voting, f.Node)
		}
	}
	isMajority := func(voters []uint64) bool {
		return 2*len(slices.DeleteFunc(slices.Clone(voters), func(id uint64) bool { return !slices.Contains(raftIDs, id) })) > len(voters)
	}
	switch m := newest.Metadata; {
	case !isMajority(m.Voters) || !isMajority(m.CommittedVoters):
		return nil
	case len(m.Voters) == 1 && m.Voters[0] == m.Key.RaftID:
		return fmt.Errorf("node %d %w", newest.Node, ErrSoleVoter)
	}
	slices.Sort(voting)
	return fmt.Errorf("the folders of %s have a majority of the votes, so the cluster needs no recovery: start those nodes, and it loses nothing", ids.FormatNodes(voting))
}

// sortNodes divides the cluster's nodes into the survivors and the lost.
func (p *Plan) sortNodes(others []ids.Node) error {
	known := slices.Clone(p.Image.Voters)
	for _, node := range p.Image.Nodes() {
		known = append(known, node.ID)
	}
	slices.Sort(known)
	known = slices.Compact(known)
	for _, node := range others {
		if !slices.Contains(known, node) {
			return fmt.Errorf("the metadata in %s has no node %d, only %s", p.Folders[0].Name, node, ids.FormatNodes(known))
		}
	}
	p.Survivors = slices.Clone(others)
	for _, f := range p.Folders {
		p.Survivors = append(p.Survivors, f.Node)
	}
	slices.Sort(p.Survivors)
	p.Survivors = slices.Compact(p.Survivors)
	p.Lost = slices.DeleteFunc(known, p.survives)
	return nil
}

func (p *Plan) survives(node ids.Node) bool { return slices.Contains(p.Survivors, node) }

// Apply changes one of the plan's folders. If it sets that one's metadata aside, it gives the new name.
//
// The newest must come first. Otherwise an interrupted recovery could leave it as the only folder with metadata,
// and no sign that the others gave theirs up on purpose.
func (p *Plan) Apply(f *Folder, fs env.FS) (setAside string, err error) {
	if f == p.Folders[0] {
		err = f.Metadata.BeginRecovery(fs, p.recovery, codec.Marshal(image.Record{Recover: &p.record}))
	} else {
		setAside, err = quorum.SetMetadataAside(fs)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.Name, err)
	}
	return setAside, nil
}
