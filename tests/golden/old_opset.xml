<!-- Attributes that later became inputs, and a Softmax that flattens. -->
<?test options="" bf16="a b c d" casts="2" max-error="0.03"?>
<model version="1" opset="9">
  <input name="x" type="f32" shape="1,2,4,4"/>
  <const name="w" type="f32" shape="2,2,3,3">0.3</const>
  <op type="Conv" in="x w" out="a" pads="1,1,1,1"/>
  <op type="Clip" in="a" out="b" min="0" max="6"/>
  <op type="Pad" in="b" out="c" pads="0,0,1,1,0,0,1,1"/>
  <op type="Conv" in="c w" out="d"/>
  <op type="Softmax" in="d" out="y" axis="1"/>
  <output name="y"/>
</model>
