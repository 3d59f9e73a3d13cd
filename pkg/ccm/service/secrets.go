package service

import (
	"bytes"
	"context"
	"errors"
	"maps"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// ErrSecretsOff is the verdict on every Secret unless the Policy allows them.
var ErrSecretsOff = errors.New("the controller reads no Secrets; " +
	"the cluster's operator allows that with the chart value tlsSecrets.enabled, or the flag --tls-secrets")

func (c *Controller) watchSecret(ctx context.Context, namespace, name string, onChange func()) *watch {
	w := &watch{
		noun: "Secrets in namespace " + namespace, remedy: "add it to the chart value tlsSecrets.namespaces",
		SharedIndexInformer: coreinformers.NewFilteredSecretInformer(c.client, namespace, 0, nil,
			func(options *metav1.ListOptions) {
				options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
			}),
	}
	c.start(ctx, w, nil, func(before, after any) {
		old, secret := objectOf[*v1.Secret](before), objectOf[*v1.Secret](after)
		if old == nil || secret == nil || !maps.EqualFunc(old.Data, secret.Data, bytes.Equal) {
			onChange()
		}
	})
	return w
}

// readSecret takes a nil watch for a Policy that allows none.
func readSecret(w *watch, service *v1.Service, name string) model.Secret {
	if w == nil {
		return model.Secret{Err: ErrSecretsOff}
	}
	if err := w.err(); err != nil {
		return model.Secret{Err: err}
	}
	object, _, _ := w.GetStore().GetByKey(service.Namespace + "/" + name)
	return SecretOf(objectOf[*v1.Secret](object))
}

// SecretOf gives a Secret as the engine takes it. Nil stands for one that does not exist.
func SecretOf(secret *v1.Secret) model.Secret {
	if secret == nil {
		return model.Secret{
			Err: errors.New("it does not exist in the Service's namespace; create it, or correct the name"),
		}
	}
	parsed, err := certificate.Parse(secret)
	return model.Secret{Certificate: parsed, Err: err}
}
