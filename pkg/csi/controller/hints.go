package controller

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/setting"
)

// maxHints bounds the requests that whoever may write a claim can cause with one annotation.
const maxHints = 64

// hintAnnotation is a claim's annotation. name is also its key in the volume context.
type hintAnnotation struct {
	name string
	ids  *[]string
	help string
}

func (a hintAnnotation) key() string { return contract.DriverName + "/" + a.name }

func hintAnnotations(hints *cinder.Hints) []hintAnnotation {
	return []hintAnnotation{
		{"affinity", &hints.SameHost, "Place the volume on the same back end as these (`same_host`)."},
		{"anti-affinity", &hints.DifferentHost, "Place the volume on another back end than these (`different_host`)."},
	}
}

// schedulerHints reads the claim that a volume is being created for.
func (s *Server) schedulerHints(
	ctx context.Context, cloud *volume.Service, parameters map[string]string,
) (cinder.Hints, error) {
	var hints cinder.Hints
	name, namespace := parameters[claimNameKey], parameters[claimNamespaceKey]
	if s.options.Claims == nil || name == "" || namespace == "" {
		return hints, nil
	}
	claim, err := s.options.Claims.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return hints, nil
	} else if apierrors.IsForbidden(err) {
		return hints, status.Errorf(codes.Unavailable, "reading the annotations of claim %s/%s: %v. "+
			"Let the controller's ServiceAccount get claims, or remove --pvc-annotations", namespace, name, err)
	} else if err != nil {
		return hints, status.Errorf(codes.Unavailable, "reading the annotations of claim %s/%s: %v",
			namespace, name, err)
	}
	for _, annotation := range hintAnnotations(&hints) {
		volumes := setting.Split(claim.Annotations[annotation.key()])
		if len(volumes) > maxHints {
			return hints, invalid("annotation %s names more than %d volumes", annotation.key(), maxHints)
		}
		for _, nameOrID := range volumes {
			if err := checkText(nameOrID); err != nil {
				return hints, invalid("annotation %s: %.80q %v", annotation.key(), nameOrID, err)
			}
			id, err := cloud.Resolve(ctx, nameOrID)
			if err != nil {
				return hints, toStatus(fmt.Errorf("annotation %s: %w", annotation.key(), err))
			}
			if !slices.Contains(*annotation.ids, id) {
				*annotation.ids = append(*annotation.ids, id)
			}
		}
	}
	return hints, nil
}
