package clone

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

// recordAnnotation holds the record as JSON. A Lease carries it because every role that
// cloud-provider-openstack came with may already write Leases.
const recordAnnotation = "moorline.io/servers"

// record names some servers that reported to the cluster at one time.
type record struct {
	Time      time.Time `json:"time"`
	Witnesses []witness `json:"servers"`
}

// witness is a Node with the machine that was behind it.
type witness struct {
	Node       string `json:"node"`
	Server     string `json:"server"`
	SystemUUID string `json:"systemUUID,omitempty"`
}

// witnessOf is false for a Node whose server is not known.
func witnessOf(node *corev1.Node) (witness, bool) {
	w := witness{Node: node.Name, SystemUUID: strings.ToLower(node.Status.NodeInfo.SystemUUID)}
	w.Server = w.SystemUUID
	if node.Spec.ProviderID != "" {
		w.Server = strings.ToLower(path.Base(node.Spec.ProviderID))
	}
	return w, uuid.Validate(w.Server) == nil
}

// predates reports whether the Node was in the cluster at the record's time, on its present machine.
// The machine counts because a clone's kubelet may take over a Node of the same name.
func (r record) predates(node *corev1.Node) bool {
	now, _ := witnessOf(node)
	uuidsMatch := false
	for _, w := range r.Witnesses {
		if w.Node == node.Name {
			return now.SystemUUID == w.SystemUUID
		}
		// Bare metal has system UUIDs of its own, which say nothing about the server.
		uuidsMatch = uuidsMatch || w.SystemUUID == w.Server
	}
	return !node.CreationTimestamp.After(r.Time) && (!uuidsMatch || now.SystemUUID == now.Server)
}

// load returns the record, which is empty if there is none, and the Lease to store the next in.
func (c *checker) load(ctx context.Context) (record, *coordinationv1.Lease, error) {
	var r record
	lease, err := c.Leases.Leases(c.Namespace).Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return r, nil, nil
	}
	if err != nil {
		return r, nil, fmt.Errorf("read the Lease %s/%s: %w", c.Namespace, c.Name, err)
	}
	if err := json.Unmarshal([]byte(lease.Annotations[recordAnnotation]), &r); err != nil {
		return r, nil, fmt.Errorf("the annotation %s of Lease %s/%s is damaged (%w). "+
			"Unless this cluster is a clone, delete the Lease to start a new record",
			recordAnnotation, c.Namespace, c.Name, err)
	}
	return r, lease, nil
}

// store returns the stored Lease, or nil. A failure changes no verdict, and the next refresh tries again.
func (c *checker) store(ctx context.Context, lease *coordinationv1.Lease, r record) *coordinationv1.Lease {
	content, _ := json.Marshal(r) // It holds only strings and a time.
	leases, exists := c.Leases.Leases(c.Namespace), lease != nil
	if !exists {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, recordAnnotation, string(content))
	var err error
	if exists {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	} else {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if err == nil {
		return lease
	}
	// Another replica may have been quicker.
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		klog.FromContext(ctx).Error(err, "Could not record this cluster's servers")
	}
	return nil
}
