"""A MuJoCo model without the work that has no effect on its motion."""

from xml.etree import ElementTree

import mujoco
import numpy as np


def lean_model(path: str) -> mujoco.MjModel:
    """For Gymnasium's planar robots, which have no sensors, equality constraints or joint friction."""
    original, root = mujoco.MjModel.from_xml_path(path), ElementTree.parse(path).getroot()
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("camera", "light", "texture", "material")]
        parent.attrib.pop("material", None)
    if not original.geom_conaffinity[1:].any():
        _list_floor_contacts(root, original)
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
    unused = mujoco.mjtDisableBit
    for stage in (unused.mjDSBL_SENSOR, unused.mjDSBL_EQUALITY, unused.mjDSBL_FRICTIONLOSS):
        model.opt.disableflags |= int(stage)
    return model


def _list_floor_contacts(root: ElementTree.Element, model: mujoco.MjModel) -> None:
    """Where limbs touch only the floor, geom 0, a list of those pairs replaces the search for collisions."""
    contacts = ElementTree.SubElement(root, "contact")
    for limb in range(1, model.ngeom):
        both = [0, limb]
        mixed = {  # As MuJoCo mixes the parameters of two geoms that it finds in contact.
            "condim": model.geom_condim[both].max(),
            "friction": model.geom_friction[both].max(axis=0)[[0, 0, 1, 2, 2]],
            "solref": model.geom_solref[both].mean(axis=0),
            "solimp": model.geom_solimp[both].mean(axis=0),
        }
        texts = {name: " ".join(map(repr, np.ravel(values).tolist())) for name, values in mixed.items()}
        ElementTree.SubElement(contacts, "pair", texts, geom1=model.geom(0).name, geom2=model.geom(limb).name)
    for geom in root.iter("geom"):
        geom.attrib.update(contype="0", conaffinity="0")
