"""Plain ablation, one unit at a time: hooks on the uncut model, in float64."""

import copy

import torch


class PlainNetwork:
    def __init__(self, network):
        self.model = copy.deepcopy(network.backbone.model).double()
        self.mean, self.std = network.backbone.mean, network.backbone.std
        self.layers = network.layers
        self.head = torch.nn.Sequential(network.projection, network.head)
        self.head = copy.deepcopy(self.head).double()
        taps = copy.deepcopy(network.taps).double()
        self.adapters = dict(zip((site.name for site in network.backbone.sites), taps, strict=True))

    @torch.no_grad()
    def run(self, images, change=lambda layer, units: None):
        """Logits, and each layer's units [n, positions that reach the head, width, depth]."""
        seen = {}

        def visit(index, units):
            units = units.clone()
            change(index, units)
            seen[index] = units[:, : self._tokens_read(index)]
            return units

        def at_heads(index):
            width = self.layers[index].width
            return lambda _, args: visit(index, args[0].unflatten(2, (width, -1))).flatten(2)

        def at_site(index):
            def hook(_, args, output):
                x = output.movedim(1, -1) if output.ndim == 4 else output
                flat = x.flatten(1, -2)
                adapter = self.adapters[self.layers[index].site]
                if self.layers[index].kind == "channel":
                    if hasattr(adapter, "down"):
                        flat = flat + adapter.up(adapter.down(flat).relu())
                    flat = visit(index, flat[..., None])[..., 0]
                else:
                    hidden = visit(index, adapter.down(flat).relu()[..., None])[..., 0]
                    flat = flat + adapter.up(hidden)
                x = flat.reshape(x.shape)
                return x.movedim(-1, 1) if output.ndim == 4 else x

            return hook

        hooks = []
        for index, layer in enumerate(self.layers):
            site = self.model.get_submodule(layer.site)
            if layer.kind == "head":
                hooks.append(site.attn.proj.register_forward_pre_hook(at_heads(index)))
            else:
                hooks.append(site.register_forward_hook(at_site(index)))
        logits = self.head(self.model(((images - self.mean) / self.std).double()))
        for hook in hooks:
            hook.remove()
        return logits, [seen[index] for index in sorted(seen)]

    def _tokens_read(self, index):
        last = self.layers[index].site == self.layers[-1].site
        if last and getattr(self.model, "global_pool", None) == "token":
            return 2 if hasattr(self.model, "dist_token") else 1
        return None

    def effects(self, images, k, layer, unit, effect="logit", step=1.0):
        """Node effects [n] and every layer's edges [n, width]. A small `step` gives first order."""
        logits, units = self.run(images)
        fill = units[layer][:, :, unit].mean((0, 1)) if effect.endswith("mean") else 0

        def ablate(index, values):
            if index == layer:
                values[:, :, unit] += step * (fill - values[:, :, unit])

        def output(z):
            others = torch.cat([z[:, :k], z[:, k + 1 :]], 1)
            return z[:, k] - others.logsumexp(1) if effect.startswith("margin") else z[:, k]

        def level(values):
            return (values.norm(dim=3) if values.shape[3] > 1 else values[..., 0]).mean(1)

        ablated_logits, ablated = self.run(images, ablate)
        edges = [(level(a) - level(b)) / step for a, b in zip(units, ablated, strict=True)]
        return (output(logits) - output(ablated_logits)) / step, edges
