package installation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/service"
)

// errUnchecked stands for a Secret that the controller may well be able to read, and the plugin's user cannot.
var errUnchecked = errors.New("not checked")

// Preview is the engine's, with what the plugin gave it.
type Preview struct {
	loadbalancer.Preview
	// Secrets are those that the Service names. One that could not be read is absent.
	Secrets map[string]model.Secret
	// Unchecked says what the plugin's user may not read, so that the steps may be wrong or too few.
	Unchecked []string
}

// MayUseSecrets is true unless a controller manager was found that lacks --tls-secrets.
func (s *Installation) MayUseSecrets() bool { return s.Policy.TLSSecrets || !s.managerFound }

// addNeeds gives the input its endpoints, pods and Secrets, and returns what it was not allowed to read.
func (b *Balancers) addNeeds(
	ctx context.Context, input *loadbalancer.Service,
	endpoints func() (map[string][]*discoveryv1.EndpointSlice, error),
) (unchecked []string, err error) {
	object, needs := input.Object, loadbalancer.Needs{}
	if !input.Deleting {
		needs = loadbalancer.NeedsOf(object, b.installed.Manager.Config)
	}
	local := object.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	var own []*discoveryv1.EndpointSlice
	if local || needs.Pods {
		byService, err := endpoints()
		if err != nil {
			return nil, err
		}
		own = byService[object.Namespace+"/"+object.Name]
	}
	if local {
		input.ReadyNodes = service.ReadyNodes(own...)
	}
	if needs.Pods {
		pods, err := b.installed.Kube.podsOf(ctx, object)
		if apierrors.IsForbidden(err) {
			unchecked = append(unchecked, "which pods wait for their readiness gate, as you may not list them")
		} else if err != nil {
			return nil, err
		}
		input.Pods = service.PodsOf(object, own, pods)
	}
	input.Secrets = map[string]model.Secret{}
	for _, name := range needs.Secrets {
		if input.Secrets[name], err = b.readSecret(ctx, object.Namespace, name); err != nil {
			return nil, err
		}
		if errors.Is(input.Secrets[name].Err, errUnchecked) {
			unchecked = append(unchecked, fmt.Sprintf("the ports that use Secret %s, as you may not read it", name))
		}
	}
	return unchecked, nil
}

func (b *Balancers) readSecret(ctx context.Context, namespace, name string) (model.Secret, error) {
	if !b.installed.MayUseSecrets() {
		return model.Secret{Err: service.ErrSecretsOff}, nil
	}
	switch secret, err := b.installed.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		return service.SecretOf(nil), nil
	case apierrors.IsForbidden(err):
		return model.Secret{Err: errUnchecked}, nil
	case err != nil:
		return model.Secret{}, err
	default:
		return service.SecretOf(secret), nil
	}
}

func (k *Kube) podsOf(ctx context.Context, object *v1.Service) ([]*v1.Pod, error) {
	if len(object.Spec.Selector) == 0 {
		return nil, nil
	}
	list, err := k.CoreV1().Pods(object.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: labels.Set(object.Spec.Selector).String()})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

// withoutUnchecked drops the problems that only the plugin has.
func withoutUnchecked(err error) error {
	if !errors.Is(err, errUnchecked) {
		return err
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return nil
	}
	return errors.Join(slices.DeleteFunc(slices.Clone(joined.Unwrap()), func(problem error) bool {
		return errors.Is(problem, errUnchecked)
	})...)
}
