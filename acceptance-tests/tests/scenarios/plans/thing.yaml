# A custom kind with a list and a map of each type.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                ratio: {type: number}
                mode: {type: string, default: plain}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                routes:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [host, port]
                  items:
                    type: object
                    required: [host]
                    properties: {host: {type: string}, port: {type: integer, default: 80}, weight: {type: integer}}
