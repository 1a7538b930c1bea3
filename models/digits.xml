<?xml version="1.0" encoding="UTF-8"?>
<model version="1" name="digits" weights="digits.bin" ir="10" opset="22">
  <input name="image" type="f32" shape="N,1,8,8"/>
  <const name="conv1.weight" type="f32" shape="16,1,3,3" offset="0" xxh3="ce89e6d7f4946c39"/>
  <const name="conv1.bias" type="f32" shape="16">0.041165072 0.07856902 0.012949931 -0.031894613 0.026762674 0.023698725 0.03371277 0.041865073 0.057686716 0.04349015 0.0819257 0.049553532 -0.00048511426 0.056033302 -0.0027708332 0.03846479</const>
  <const name="conv2.weight" type="f32" shape="32,16,3,3" offset="576" xxh3="e88eaa40e50c0d05"/>
  <const name="conv2.bias" type="f32" shape="32">-0.0075253244 0.0119671235 0.0024493125 -0.0040324624 0.011406472 0.06633514 -0.00711063 -0.008148954 0.007364087 0.0003487763 -0.015489488 0.009575325 -0.013656424 0.03982786 0.0035102312 0.013161372 -0.017551258 0.06458184 -0.0031078313 0.037326332 0.06716379 -0.0051962854 -0.0070889555 0.0048202393 -0.00076975126 -0.0113663655 -0.0038095627 0.014730283 0.0031618744 -0.017291477 -0.013425836 0.007432635</const>
  <const name="conv3.weight" type="f32" shape="32,32,3,3" offset="19008" xxh3="6110494017548a1a"/>
  <const name="conv3.bias" type="f32" shape="32">0.00696727 0.01658674 0.018072305 0.0015039193 0.014455227 0.018832749 0.0117170345 0.0025084054 0.0041267457 -0.00056434376 -0.0058312486 0.0063743675 0.011142071 -0.011798556 -0.005661258 0.009528032 0.006121387 0.0058756634 0.016508043 -0.0002725043 0.0079855975 -5.836413e-06 0.00040354347 0.0038086143 -0.009138164 0.0072583715 -0.0044686166 0.016338948 -0.003899175 -0.004575861 0.011716631 -0.0027007563</const>
  <const name="fc.weight" type="f32" shape="10,512" offset="55872" xxh3="904ff45ed8ad4d7e"/>
  <const name="fc.bias" type="f32" shape="10">0.0050972467 0.004112216 0.002934955 -0.002928095 0.0041147056 -0.002613577 -0.0051638125 -0.0005208509 0.0059128003 0.00033754535</const>
  <scope name="features">
    <op type="Conv" name="conv1" in="image conv1.weight conv1.bias" out="c1" pads="1,1,1,1"/>
    <op type="Relu" name="relu1" in="c1" out="r1"/>
    <op type="Conv" name="conv2" in="r1 conv2.weight conv2.bias" out="c2" pads="1,1,1,1"/>
    <op type="Relu" name="relu2" in="c2" out="r2"/>
    <op type="MaxPool" name="pool" in="r2" out="p" kernel_shape="2,2" strides="2,2"/>
    <op type="Conv" name="conv3" in="p conv3.weight conv3.bias" out="c3" pads="1,1,1,1"/>
    <op type="Add" name="residual" in="c3 p" out="s"/>
    <op type="Relu" name="relu3" in="s" out="r3"/>
  </scope>
  <scope name="head">
    <op type="Flatten" name="flatten" in="r3" out="f"/>
    <op type="Gemm" name="fc" in="f fc.weight fc.bias" out="logits" transB="1"/>
    <op type="Softmax" name="softmax" in="logits" out="probabilities"/>
  </scope>
  <output name="probabilities" type="f32" shape="N,10"/>
</model>
