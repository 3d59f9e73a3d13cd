package observe

import (
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// A removal is given up on once OVN has been silent for removalSilence, or after removalPatience.
const removalSilence, removalPatience = 10 * time.Second, 2 * time.Minute

// removal is an accepted write that may take members out of a pool. OVN removes them one by one, and calls
// everything ACTIVE after each. Sent again meanwhile, the write fails inside the provider.
type removal struct {
	poolID string
	// left is how many members stay, or -1 if the pool goes too.
	left int
	at   time.Time
}

// removalBy is zero for any other write.
func removalBy(write model.Write) removal {
	if write.Err != nil {
		return removal{}
	}
	switch action := write.Action.(type) {
	case model.SetMembersAction:
		return removal{action.PoolID, len(action.Members), write.Sent}
	case model.DeletePoolAction:
		return removal{action.ID, -1, write.Sent}
	}
	return removal{}
}

func (r removal) underWay(lb *model.Balancer) bool {
	return lb.Provider == model.OVN && lb.Age < removalSilence && time.Since(r.at) < removalPatience &&
		slices.ContainsFunc(lb.Pools, func(pool *model.Pool) bool {
			return pool.ID == r.poolID && len(pool.Members) > r.left
		})
}
