"""A geometry as ASAP, ImageScope and QuPath write it."""

import json

import shapely


def _rings(geometry):
    for polygon in shapely.get_parts(geometry):
        yield polygon.exterior.coords, False
        yield from ((ring.coords, True) for ring in polygon.interiors)


def asap(geometry):
    annotations = "".join(
        f'<Annotation Name="a" Type="Polygon" PartOfGroup="{"_2" if hole else "_0"}"><Coordinates>'
        + "".join(f'<Coordinate Order="{at}" X="{x}" Y="{y}"/>' for at, (x, y) in enumerate(ring))
        + "</Coordinates></Annotation>"
        for ring, hole in _rings(geometry)
    )
    return f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"


def imagescope(geometry):
    regions = "".join(
        f'<Region Type="0" NegativeROA="{int(hole)}"><Vertices>'
        + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
        + "</Vertices></Region>"
        for ring, hole in _rings(geometry)
    )
    layer = f'<Annotation Id="1" Name=""><Regions>{regions}</Regions></Annotation>'
    return f"<Annotations>{layer}</Annotations>"


def qupath(geometry, name="Tumor"):
    properties = {"objectType": "annotation", "classification": {"name": name}}
    feature = {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}
    return json.dumps({"type": "FeatureCollection", "features": [feature]})
