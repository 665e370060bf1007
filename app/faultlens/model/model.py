from faultlens.model.recipes import AnyModel

Model = AnyModel
