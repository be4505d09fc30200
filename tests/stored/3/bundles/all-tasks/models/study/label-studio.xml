<View>
  <Choices name="label" toName="text" choice="single">
    <Choice value="ekonomia" />
    <Choice value="ingurumena" />
    <Choice value="kirola" />
    <Choice value="kultura" />
  </Choices>
  <Text name="text" value="$text" />
</View>
